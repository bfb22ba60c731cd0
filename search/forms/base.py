"""What the forms share: refusals beside their fields, and a source that is pasted or uploaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from gpu_runner.limits import MAX_SOURCE_BYTES
from gpu_runner.text import SourceError, decode_source
from search.errors import Refused
from search.templatetags.figures import sentence


class Form(forms.Form):
    def refuse(self, field: str, message: str) -> None:
        self.add_error(field if field in self.fields else None, sentence(message))

    @contextmanager
    def catching_refusals(self) -> Iterator[None]:
        """A refusal inside the block becomes an error of the form."""
        try:
            yield
        except Refused as error:
            self.refuse(error.field, str(error))

    def take_upload(self, upload: str, into: str) -> None:
        """Puts a file's text in a text field, where it also survives an error elsewhere in the form."""
        if text := self.cleaned_data.get(upload):
            self.cleaned_data[into] = text
            self.data = copy(self.data)
            self.data[into] = text  # type: ignore[index]


class SourceField(forms.CharField):
    def __init__(self, *, rows: int, **options: Any) -> None:
        widget = forms.Textarea({"class": "mono", "rows": rows, "spellcheck": "false"})
        super().__init__(required=False, strip=False, widget=widget, **options)

    def clean(self, value: Any) -> str:
        text = super().clean(value)
        return _decoded(text.encode(errors="replace")) if text.strip() else ""


class SourceFileField(forms.FileField):
    """Cleans to the file's text."""

    def __init__(self, *, accept: str, **options: Any) -> None:
        super().__init__(required=False, widget=forms.FileInput({"accept": accept}), **options)

    def clean(self, data: Any, initial: Any = None) -> str:
        upload = super().clean(data, initial)
        return _decoded(upload.read(5 * MAX_SOURCE_BYTES)) if upload else ""


def _decoded(data: bytes) -> str:
    try:
        return decode_source(data)
    except SourceError as error:
        raise ValidationError(sentence(str(error))) from None
