"""The fetch stage: a package's source, upstream's wheel, and the sdists that it borrows from."""

from dataclasses import dataclass

from blackwheel.build.stages.base import Stage
from blackwheel.recipes.sources import Pinned, Source


@dataclass(frozen=True)
class Fetch(Stage):
    source: Source
    upstream: Pinned | None
    borrowed: tuple[Pinned, ...]

    def run(self) -> None:
        for each in filter(None, (self.source, self.upstream, *self.borrowed)):
            each.fetch()
