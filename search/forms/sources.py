"""Forms that take a source file: an operator, or a kernel for a run."""

from pathlib import PurePath
from typing import Any

from django import forms

from search.forms.base import Form, SourceField, SourceFileField
from search.forms.devices import DeviceField, device_settings, precision_field
from search.models import Runner, RunSettings


class SourceForm(Form):
    source = SourceField(rows=24)
    file = SourceFileField(label="Or upload a file", accept=".cu,.cpp")

    def clean(self) -> None:
        self.take_upload("file", into="source")
        if not self.errors and not self.cleaned_data["source"]:
            self.refuse("source", "Paste the source, or choose a file.")


class KernelForm(SourceForm):
    text = forms.CharField(
        label="Its idea", required=False, help_text="Optional. A line or two, for the tree."
    )


class AdmissionForm(Form):
    device = DeviceField()
    precision = precision_field()

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        device = self.fields["device"]
        assert isinstance(device, DeviceField)
        device.offer(list(Runner.objects.online()))

    @property
    def settings(self) -> RunSettings:
        data = self.cleaned_data
        return RunSettings().changed(precision=data["precision"], **device_settings(data["device"]))


class OperatorForm(SourceForm, AdmissionForm):
    name = forms.CharField(
        required=False, help_text="An upload takes its file's name. A name in use makes a new version."
    )
    file = SourceFileField(label="Or upload a file", accept=".py")

    def clean(self) -> None:
        super().clean()
        upload = self.files.get("file")
        if not self.cleaned_data.get("name") and upload:
            self.cleaned_data["name"] = PurePath(upload.name or "").stem
        if not self.cleaned_data.get("name") and not self.has_error("name"):
            self.refuse("name", "Give the operator a name.")
