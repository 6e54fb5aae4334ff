"""The built-in agent's own tools can be taken away, and reports show when they did the work."""

from support.model import call
from support.project import sloppy


def test_a_broken_server_is_not_hidden_by_the_shell(project, model, bubblewrap):
    def script(request):
        if not request.results:
            return call("fail")
        falls_back = "shell" in request.tools and len(request.results) == 1
        return call("shell", command="touch done") if falls_back else "Done."

    model.script = script
    project.write("start/notes.txt", "")
    project.benchmark(workspace="start", evaluation_type="script", evaluation_script="test -f done")
    options = {
        "all": {},
        "none": {"native_tools": "none"},
        "kept": {"native_tools": ["view_file"]},
        "denied": {"disallowed_native_tools": ["shell"]},
    }
    servers = {"s": sloppy("tool=fail")}
    arms = {name: {"mcp_servers": servers, "options": given} for name, given in options.items()}
    project.experiment(arms=arms, sandbox="local")
    result = project.run("-r", "report.md", "--output-html", "report.html")
    assert [trial["arm"] for trial in result.trials() if trial["status"] == "passed"] == ["all"]
    assert {" ".join(request.tools) for request in model.requests} == {
        "fail shell view_file create_file replace_in_file",
        "fail",
        "fail view_file",
        "fail view_file create_file replace_in_file",
    }
    files = [(project.folder / name).read_text() for name in ("report.md", "report.html")]
    for report in (result.stdout, *files):
        assert "shell" in report.partition("own tool")[2][:1500]

    project.experiment(options={"native_tools": ["shel"]})
    assert "builtin has no tool 'shel'; did you mean 'shell'?" in project.run(code=2).stderr
