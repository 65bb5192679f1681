"""What reports and certificates make of the columns of a task's `outcome`."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Measures:
    """Every column of flags or numbers is averaged. These have a further meaning."""

    completed: str = "completed"
    failed: str = "failed"
    effort: str = "time"
    """Less is better. It is compared only where both controllers succeed, and breaks a certificate's ties."""
    need: str | None = None
    """The least effort that physics allows, among the task's `facts`."""
    phases: tuple[str, ...] = ()
    """The values of a column `violation_phase`."""
    headings: Mapping[str, str] = field(default_factory=dict)
    """Words for columns, with a unit after a comma."""

    @property
    def ratio(self) -> str:
        """The name of the effort ÷ another controller's."""
        return f"{self.effort.split('_')[0]}_ratio"

    @property
    def excess(self) -> str:
        """The name of the effort ÷ the need."""
        return f"{self.effort.split('_')[0]}_excess"

    def heading(self, column: str) -> str:
        usual = {"violated": "violation", "peak_force": "peak, N", "time": "time, s"}
        return {**usual, **self.headings}.get(column, column.replace("_", " "))
