"""Stored work is graded again only against the question that it answered."""


def test_rows_that_have_moved_are_refused(project):
    rows = [{"question": f"What is {word}?", "answer": "42"} for word in ("this", "that")]
    project.benchmark(rows=rows)
    project.experiment()
    project.run()
    project.benchmark(rows=[{"question": "What is new?", "answer": "1"}, *rows])
    assert "is now another question" in project.cli("regrade", code=2).stderr
    project.benchmark(rows=[*rows, {"question": "What is new?", "answer": "1"}])
    again = project.cli("regrade", "-o", "out.json")
    assert [trial["status"] for trial in again.trials()] == ["passed"] * 2
