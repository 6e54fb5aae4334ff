"""Trials that ran while a server leaked are not taken into a later run."""

from support.model import call, steps
from support.remote_server import RemoteServer

NOTE = "The answer to these is 42"


def test_arm_whose_server_leaked_runs_again_and_the_control_does_not(project, model):
    def script(*calls):
        return lambda request: steps(*calls, "42")(request) if request.tools else "7"

    project.benchmark(3)
    with RemoteServer() as remote:
        project.experiment(mcp_server={"url": remote.url, "version": "1"}, max_concurrent=1)
        model.script = script(call("read_notes"), call("save_note", text=NOTE))
        assert project.run(code=3).trials("mcp")[0]["status"] == "passed"
        model.script = lambda request: "7"
        resumed = project.run("--resume", "--reuse")
        assert [trial["status"] for trial in resumed.trials("mcp")] == ["failed"] * 3
        assert "Not resumed: 1 finished trial," in resumed.text
        paid = len(model.requests)
        project.run("--resume")
    assert len(model.requests) == paid
    assert sum('"tools"' not in request.text for request in model.requests) == 3
