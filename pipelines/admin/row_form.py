"""The form for a model, a schedule or a webhook, which someone else may change or delete while it is open."""

from typing import Any, ClassVar, Generic, TypeVar

from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst

from contexts.admin.base import errors_on, posted, show
from contexts.admin.differences import FieldDifference, as_text
from contexts.admin.fields import EditForm, Text
from contexts.services.editing import Overtaken, check_not_overtaken
from pipelines.admin.common import done, find, url_of
from pipelines.services.pipelines import changing_definitions

M = TypeVar("M", bound=Model)


class Clash(FieldDifference):
    """Its `name` is already the form's label."""

    @property
    def label(self) -> str:
        return self.name


class RowForm(EditForm, Generic[M]):
    """Saves only what was edited, and only if nobody else has changed that since the form was opened."""

    kind: type[M]
    # Fields that make sense only as a set: an edit of one is an edit of them all.
    together: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def __init__(self, request: HttpRequest, pk: int | None) -> None:
        self.request, self.rows = request, self.kind._default_manager.filter(pk=pk)
        self.row = self.rows.first() if pk is None or request.method == "POST" else find(self.rows)
        self.gone = pk is not None and self.row is None
        self.clashes: list[Clash] = []
        super().__init__(posted(request), self._comparable(self.values_of(self.row)) if self.row else {})

    def values_of(self, row: M) -> dict[str, Any]:
        """By the names of the form's fields."""
        return {name: getattr(row, name) for name in self.base_fields if name != "opened"}

    def store(self, values: dict[str, Any], row: M | None) -> M:
        raise NotImplementedError

    def _comparable(self, values: dict[str, Any]) -> dict[str, Any]:
        """A mapping is compared as text, since `==` misses the order of its fields and takes 1 for true."""
        return {name: self.base_fields[name].prepare_value(value) for name, value in values.items()}

    def typed(self) -> dict[str, Any]:
        """Here a field left blank is cleared."""
        typed = {name: value for name, value in self.cleaned_data.items() if name != "opened"}
        return typed | {name: text for name, text in super().typed().items() if isinstance(self.fields[name], Text)}

    def edits(self) -> dict[str, Any]:
        typed, originals = self._comparable(self.typed()), self.originals
        edited = {name for name in typed if typed[name] != originals.get(name)}
        edited.update(*(names for names in self.together if edited.intersection(names)))
        return {name: value for name, value in typed.items() if name in edited}

    def save(self) -> HttpResponse | None:
        """Gives None if the form must be shown again."""
        row = None
        if not self.gone and self.is_valid():
            with errors_on(self), changing_definitions():
                row = self._save_edits() if self.row else self.store(self.typed(), None)
        if row is None:
            return None
        return done(
            self.request, f"Saved the {row._meta.verbose_name} “{row}”.", f"{row._meta.model_name}_change", row.pk
        )

    def _save_edits(self) -> M | None:
        # Read again, now that nobody else can change it.
        row = self.row = self.rows.first()
        if row is None:
            self.gone = True
            return None
        now, edits, typed = self.values_of(row), self.edits(), self.typed()
        try:
            check_not_overtaken(self._comparable(now), edits, self.originals)
        except Overtaken as clash:
            self.rebase(clash.theirs)
            self.clashes = [
                Clash(str(self[name].label), as_text(name, theirs), as_text(name, edits[name]))
                for name, theirs in clash.theirs.items()
            ]
            return None
        return self.store(now | {name: typed[name] for name in edits}, row)

    def show(self, **context: Any) -> HttpResponse:
        """The template, and the row in it, go by the kind's verbose name."""
        meta, row = self.kind._meta, self.row
        noun, name = str(meta.verbose_name), meta.model_name
        crumbs = [(capfirst(str(meta.verbose_name_plural)), url_of(f"{name}_changelist"))]
        context |= {
            noun: row,
            "noun": noun,
            "form": self,
            "action": url_of(f"{name}_change", row.pk) if row else url_of(f"{name}_add"),
            "may_edit": row is None or self.request.user.has_perm(f"pipelines.change_{name}"),
        }
        title, status = str(row or f"New {noun}"), 409 if self.clashes else 200
        return show(self.request, f"admin/pipelines/{noun}.html", title, crumbs, status=status, **context)
