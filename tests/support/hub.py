"""A stand-in for the Hugging Face hub."""

import io
import json
from http.server import BaseHTTPRequestHandler

from arro3.core import Array, DataType, Table
from arro3.io import write_parquet

from liftbench.tasks.hub import COMMITS


def parquet(rows):
    columns = {key: Array([row[key] for row in rows], DataType.string()) for key in rows[0]}
    file = io.BytesIO()
    write_parquet(Table.from_pydict(columns), file)
    return file.getvalue()


class Hub(BaseHTTPRequestHandler):
    """The hub's two routes, with the layout of openai/gsm8k."""

    COMMIT = COMMITS["openai/gsm8k"]
    FILE = "main/test-00000-of-00001.parquet"
    CONTENT = parquet([{"question": "Six sevens?", "answer": "6 * 7 = 42\n#### 42"}])

    def do_GET(self):
        configs = [
            {"config_name": name, "data_files": [{"split": s, "path": f"{name}/{s}-*"} for s in ("train", "test")]}
            for name in ("main", "socratic")
        ]  # fmt: skip
        names = [self.FILE, "main/train-00000-of-00001.parquet", "socratic/test-0.parquet"]
        info = {"id": "openai/gsm8k", "sha": self.COMMIT, "cardData": {"configs": configs}}
        info["siblings"] = [{"rfilename": name} for name in names]
        body = {
            f"/api/datasets/openai/gsm8k/revision/{self.COMMIT}": json.dumps(info).encode(),
            f"/datasets/openai/gsm8k/resolve/{self.COMMIT}/{self.FILE}": self.CONTENT,
        }.get(self.path.partition("?")[0])
        self.send_response(200 if body else 404)
        found = {"X-Repo-Commit": self.COMMIT, "ETag": '"e1"'}
        for name, value in (found if body else {"X-Error-Code": "RepoNotFound"}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET
