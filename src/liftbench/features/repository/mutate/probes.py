"""Rewrites a source file so that it notes which of its statements are run.

Each probe makes an empty file that is named after it. That needs no coverage tool in the project's
environment, is the same for every test runner, and also works in the programs that tests start.
"""

import json

from liftbench.core.text import fill
from liftbench.features.repository.mutate.faults import Edit, Fault, Place, edited
from liftbench.features.repository.mutate.sources import SourceFile

# The functions are taken from `posix` beforehand, as tests may replace those of `os`.
_PYTHON = """\
def liftbench_probe(place, seen=set(), os=__import__("posix")):
    if place not in seen:
        seen.add(place)
        os.close(os.open({prefix} + "%d" % place, os.O_CREAT, 0o666))
"""
# A function's declaration takes effect from the top of its file.
_SCRIPT = """
function liftbench_probe(place) {
  const seen = (liftbench_probe.seen = liftbench_probe.seen || {});
  if (seen[place]) return;
  seen[place] = true;
  const fs = process.getBuiltinModule ? process.getBuiltinModule("fs") : require("fs");
  fs.closeSync(fs.openSync({prefix} + place, "a"));
}
"""
_GO = """
var liftbenchSeen{number} liftbenchsync.Map

func liftbenchProbe{number}(place string) {
	if _, seen := liftbenchSeen{number}.LoadOrStore(place, true); !seen {
		liftbenchos.WriteFile({prefix}+place, nil, 0666)
	}
}
"""
_GO_IMPORTS = b'; import liftbenchos "os"; import liftbenchsync "sync"'


def probe_of(fault: Fault, number: int) -> str:
    """The name of the file that a probe writes when the fault's statement is run.

    `number` is the index of the fault's source file.
    """
    return f"{number}-{fault.place.start}"


def with_probes(file: SourceFile, number: int, folder: str) -> bytes:
    """The file's content with a probe at each fault's statement. The probes write into `folder`."""
    values = {
        "number": str(number),
        "prefix": json.dumps(f"{folder}/{number}-", ensure_ascii=False),
    }
    places = sorted({fault.place for fault in file.faults}, key=lambda each: each.start)
    end = len(file.content)
    if file.grammar.language == "python":
        start = _after_python_header(file)
        edits = [Edit(start, start, fill(_PYTHON, values).encode())]
        edits += [_python_probe(file.content, place) for place in places]
    elif file.grammar.language == "go":
        package = next(each for each in file.root.children if each.type == "package_clause")
        edits = [Edit(package.end_byte, package.end_byte, _GO_IMPORTS)]
        probe = b'liftbenchProbe%d("%d"); '
        edits += [Edit(each.start, each.start, probe % (number, each.start)) for each in places]
        edits.append(Edit(end, end, fill(_GO, values).encode()))
    else:
        start = next(n.start_byte for n in file.root.children if n.type != "hash_bang_line")
        edits = [Edit(start, start, b"// @ts-nocheck\n")]
        edits += [edit for place in places for edit in _script_probe(place)]
        edits.append(Edit(end, end, fill(_SCRIPT, values).encode()))
    return edited(file.content, edits)


def _after_python_header(file: SourceFile) -> int:
    """The offset after a module's docstring and `__future__` imports, which must stay first."""
    return next(
        node.start_byte
        for node in file.root.named_children
        if node.type not in ("comment", "future_import_statement")
        and not (node.type == "expression_statement" and node.children[0].type == "string")
    )


def _python_probe(content: bytes, place: Place) -> Edit:
    before = content[content.rfind(b"\n", 0, place.start) + 1 : place.start]
    separator = b"; " if before.strip() else b"\n" + before
    return Edit(place.start, place.start, b"liftbench_probe(%d)%s" % (place.start, separator))


def _script_probe(place: Place) -> list[Edit]:
    probe = b"liftbench_probe(%d)" % place.start
    if place.is_expression:
        return [Edit(place.start, place.start, b"(%s, " % probe), Edit(place.end, place.end, b")")]
    return [Edit(place.start, place.start, b"%s; " % probe)]
