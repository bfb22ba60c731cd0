from django import forms

from search import accounts
from search.forms.base import Form


class TokenForm(Form):
    name = forms.CharField(widget=forms.TextInput({"placeholder": "what it is for"}))
    kind = forms.ChoiceField(
        choices=[
            (accounts.TokenKind.AGENT.value, "Agent: cannot add operators or approve"),
            (accounts.TokenKind.PERSONAL.value, "Personal: has all your roles"),
        ]
    )
