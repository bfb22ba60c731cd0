from django.db import models
from django.utils import timezone

from search.models.choices import ExchangeKind, ExchangeState


class Exchange(models.Model):
    """One prompt, with its reply and what that cost."""

    run = models.ForeignKey("search.Run", models.CASCADE, related_name="exchanges", db_index=False)
    round = models.ForeignKey("search.Round", models.CASCADE, related_name="exchanges")
    branch = models.ForeignKey("search.Branch", models.CASCADE, null=True, related_name="exchanges")
    key = models.CharField(max_length=120)
    kind = models.CharField(max_length=10, choices=ExchangeKind)
    retries = models.PositiveIntegerField(default=0)  # earlier exchanges that asked the same in vain
    proposer = models.CharField(max_length=20)
    model = models.CharField(max_length=200, blank=True)
    state = models.CharField(max_length=10, choices=ExchangeState, default=ExchangeState.WAITING)
    error = models.TextField(blank=True)

    max_reply_tokens = models.PositiveIntegerField(default=0)
    reserved_tokens = models.BigIntegerField(default=0)  # counts while it is open or claimed
    reserved_usd = models.FloatField(default=0)
    tokens_in = models.BigIntegerField(default=0)
    tokens_out = models.BigIntegerField(default=0)  # thinking included
    tokens_estimated = models.BooleanField(default=False)
    cost_usd = models.FloatField(null=True)  # null: the model has no known price

    attempt = models.CharField(max_length=32, blank=True)  # the token of whoever has claimed it
    attempts = models.PositiveIntegerField(default=0)  # calls that failed
    lost = models.PositiveIntegerField(default=0)  # calls whose worker fell silent
    claimed_by = models.CharField(max_length=200, blank=True)
    not_before = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)
    claimed_at = models.DateTimeField(null=True)
    lease_until = models.DateTimeField(null=True)  # null for an agent, whose claim does not expire
    created_at = models.DateTimeField(default=timezone.now)
    answered_at = models.DateTimeField(null=True)

    cut_off = models.BooleanField(default=False)  # the reply reached its limit of tokens
    # The long columns come last, so that SQLite reads the others without them.
    system = models.TextField()
    prompt = models.TextField()
    reply = models.TextField(blank=True)
    reasoning = models.TextField(blank=True)  # where the endpoint returns it apart from the reply

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "key"], name="one_exchange_a_key")]
        indexes = [models.Index(fields=["state", "run"])]

    def __str__(self) -> str:
        return f"{self.kind} prompt {self.key}"

    @property
    def messages(self) -> list[dict[str, str]]:
        """The prompt as a chat."""
        return [{"role": "system", "content": self.system}, {"role": "user", "content": self.prompt}]
