"""The groups of flags that `run`, `grade`, `regrade` and `report` share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from liftbench.console.delivery import Delivery, GateFlags
from liftbench.console.flags import Flags, flag, nested, scope_flag, switch
from liftbench.console.outputs import OutputFlags
from liftbench.features.notices.flags import NoticeFlags, send_all

if TYPE_CHECKING:
    from liftbench.reports.record import RunRecord

SCORE_HELP = "The score that counts, where another tool's results have several."


class EnvironmentFlags(Flags):
    """Where tasks and their images come from, and where the run directory goes."""

    output_dir: Path | None = flag(
        "--output-dir", help="Write a run directory, with any predictions."
    )
    split: str | None = flag("--split", help="The hub dataset's split, if not test.")
    images: str | None = flag("--images", help="Whose prebuilt images: official or epoch.")
    grading_network: tuple[str, ...] = flag(
        "--grading-network", metavar="TASK", help="Grade it with network. Patterns work."
    )
    use_prebuilt_images: bool | None = switch("--no-prebuilt", False, "Build each task's image.")
    drop_images: bool | None = switch(
        "--drop-images", True, "Remove each fetched image when it is done with."
    )
    rebuild: bool | None = switch(
        "--rebuild", True, "Build, install and check again what is cached."
    )
    check_reference: bool | None = switch(
        "--check-reference", True, "Set aside tasks whose own solution fails."
    )


class ScopeFlags(Flags):
    """`--scope`, which judges a stored run for these tasks or for similar ones."""

    scope: str | None = scope_flag()

    def applied_to(self, record: "RunRecord") -> "RunRecord":
        """Sets the scope in the record's metadata, and returns the record.

        The record must be newly opened, so that nothing has been computed from it yet.
        """
        from liftbench.reports.next_command import with_flag

        facts = record.run.metadata
        if self.scope and facts.get("command") is not None:
            facts["command"] = with_flag(facts["command"], "--scope", self.scope)
        facts.update(self.given())
        return record


class DeliveryFlags(Flags):
    outputs: OutputFlags = nested(OutputFlags)
    gates: GateFlags = nested(GateFlags)
    notices: NoticeFlags = nested(NoticeFlags)

    def to_delivery(self) -> Delivery:
        outputs, gates = self.outputs.to_outputs(), self.gates.to_gates()
        return Delivery(outputs, gates, partial(send_all, self.notices.senders()))

    @property
    def any_given(self) -> bool:
        groups = (self.outputs, self.gates, self.gates.change, self.notices)
        return any(value is not False for group in groups for value in group.given().values())
