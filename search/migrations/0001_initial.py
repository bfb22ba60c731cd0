import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Admission",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("request_key", models.CharField(blank=True, db_index=True, max_length=64)),
                ("target", models.CharField(max_length=8)),
                ("precision", models.CharField(blank=True, max_length=8)),
                ("overrides", models.JSONField(default=dict)),
                ("environment_key", models.CharField(blank=True, max_length=16)),
                ("device", models.CharField(blank=True, max_length=200)),
                ("status", models.CharField(max_length=20)),
                ("data", models.JSONField()),
                ("elsewhere", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="LoginAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("account", models.CharField(max_length=64)),
                ("address", models.CharField(max_length=100)),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="ApiToken",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                (
                    "kind",
                    models.CharField(choices=[("personal", "Personal"), ("agent", "Agent")], max_length=16),
                ),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("hint", models.CharField(max_length=16)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("last_used_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="api_tokens",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BenchmarkResult",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("stage", models.CharField(max_length=8)),
                ("status", models.CharField(max_length=20)),
                ("params", models.JSONField(null=True)),
                ("time_ms", models.FloatField(null=True)),
                ("speedup", models.FloatField(null=True)),
                ("data", models.JSONField()),
                ("environment", models.JSONField(null=True)),
                ("elsewhere", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "admission",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="results",
                        to="search.admission",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BankEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("idea", models.TextField()),
                (
                    "category",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("memory", "memory access"),
                            ("asynchrony", "asynchrony and latency hiding"),
                            ("precision", "data type and precision"),
                            ("compute", "compute and instructions"),
                            ("parallelism", "parallelism and occupancy"),
                            ("control", "control flow and indexing"),
                        ],
                        max_length=20,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "result",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="bank_entry",
                        to="search.benchmarkresult",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Branch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("key", models.CharField(max_length=100)),
                (
                    "origin",
                    models.CharField(
                        choices=[
                            ("model", "Model"),
                            ("repair", "Repair"),
                            ("bank", "Bank"),
                            ("person", "Person"),
                        ],
                        default="model",
                        max_length=10,
                    ),
                ),
                ("model", models.CharField(blank=True, max_length=200)),
                ("repairs", models.PositiveIntegerField(default=0)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("writing", "Writing"),
                            ("queued", "Queued"),
                            ("screening", "Screening"),
                            ("shortlisted", "Shortlisted"),
                            ("confirming", "Confirming"),
                            ("done", "Done"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="writing",
                        max_length=12,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("ok", "Ok"),
                            ("wrong", "Wrong"),
                            ("invalid", "Invalid"),
                            ("compile_error", "Compile Error"),
                            ("crashed", "Crashed"),
                            ("timeout", "Timeout"),
                            ("runner_error", "Runner Error"),
                            ("no_kernel", "No Kernel"),
                            ("duplicate", "Duplicate"),
                        ],
                        max_length=20,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("time_ms", models.FloatField(null=True)),
                ("speedup", models.FloatField(null=True)),
                ("confirmed", models.BooleanField(default=False)),
                ("pinned", models.BooleanField(default=False)),
                ("pruned", models.BooleanField(default=False)),
                ("at_tokens", models.BigIntegerField(default=0)),
                ("at_cost_usd", models.FloatField(default=0)),
                ("at_gpu_s", models.FloatField(default=0)),
                ("at_wall_s", models.FloatField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "author",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "duplicate_of",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="duplicates",
                        to="search.branch",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="children",
                        to="search.branch",
                    ),
                ),
                (
                    "result",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="search.benchmarkresult",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="benchmarkresult",
            name="branch",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="results",
                to="search.branch",
            ),
        ),
        migrations.CreateModel(
            name="Comment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("username", models.CharField(max_length=150)),
                ("text", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "branch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="comments",
                        to="search.branch",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Exchange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=120)),
                (
                    "kind",
                    models.CharField(
                        choices=[("ideas", "Ideas"), ("code", "Code"), ("repair", "Repair")], max_length=10
                    ),
                ),
                ("retries", models.PositiveIntegerField(default=0)),
                ("proposer", models.CharField(max_length=20)),
                ("model", models.CharField(blank=True, max_length=200)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("open", "Open"),
                            ("claimed", "Claimed"),
                            ("answered", "Answered"),
                            ("used", "Used"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="waiting",
                        max_length=10,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("max_reply_tokens", models.PositiveIntegerField(default=0)),
                ("reserved_tokens", models.BigIntegerField(default=0)),
                ("reserved_usd", models.FloatField(default=0)),
                ("tokens_in", models.BigIntegerField(default=0)),
                ("tokens_out", models.BigIntegerField(default=0)),
                ("tokens_estimated", models.BooleanField(default=False)),
                ("cost_usd", models.FloatField(null=True)),
                ("attempt", models.CharField(blank=True, max_length=32)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("lost", models.PositiveIntegerField(default=0)),
                ("claimed_by", models.CharField(blank=True, max_length=200)),
                ("not_before", models.DateTimeField(null=True)),
                ("sent_at", models.DateTimeField(null=True)),
                ("claimed_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("answered_at", models.DateTimeField(null=True)),
                ("cut_off", models.BooleanField(default=False)),
                ("system", models.TextField()),
                ("prompt", models.TextField()),
                ("reply", models.TextField(blank=True)),
                ("reasoning", models.TextField(blank=True)),
                (
                    "branch",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="exchanges",
                        to="search.branch",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Experiment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uid", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("name", models.CharField(max_length=100)),
                ("elsewhere", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Idea",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("key", models.CharField(max_length=100)),
                ("text", models.TextField()),
                (
                    "category",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("memory", "memory access"),
                            ("asynchrony", "asynchrony and latency hiding"),
                            ("precision", "data type and precision"),
                            ("compute", "compute and instructions"),
                            ("parallelism", "parallelism and occupancy"),
                            ("control", "control flow and indexing"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "origin",
                    models.CharField(
                        choices=[
                            ("model", "Model"),
                            ("repair", "Repair"),
                            ("bank", "Bank"),
                            ("person", "Person"),
                        ],
                        default="model",
                        max_length=10,
                    ),
                ),
                ("pruned", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "author",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "exchange",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="ideas",
                        to="search.exchange",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="ideas",
                        to="search.branch",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="branch",
            name="idea",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="branches", to="search.idea"
            ),
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uid", models.UUIDField(default=uuid.uuid4, unique=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[("admit", "Admit"), ("screen", "Screen"), ("confirm", "Confirm")],
                        max_length=10,
                    ),
                ),
                (
                    "transport",
                    models.CharField(
                        choices=[("broker", "Broker"), ("files", "Files")], default="broker", max_length=10
                    ),
                ),
                ("overrides", models.JSONField(default=dict)),
                ("target", models.CharField(max_length=8)),
                ("precision", models.CharField(blank=True, max_length=8)),
                ("environment_key", models.CharField(blank=True, max_length=16)),
                ("request_key", models.CharField(blank=True, db_index=True, max_length=64)),
                ("confirm_best", models.PositiveIntegerField(default=0)),
                ("profile", models.BooleanField(default=False)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("out", "Out"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="out",
                        max_length=10,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("attempt", models.UUIDField(default=uuid.uuid4)),
                ("attempts", models.PositiveIntegerField(default=1)),
                ("host", models.CharField(blank=True, max_length=32)),
                ("reserved_s", models.FloatField(default=0)),
                ("elapsed_s", models.FloatField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sent_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "admission",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="jobs",
                        to="search.admission",
                    ),
                ),
                (
                    "incumbent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="search.benchmarkresult",
                    ),
                ),
                (
                    "requested_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="benchmarkresult",
            name="job",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="results",
                to="search.job",
            ),
        ),
        migrations.CreateModel(
            name="Kernel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("target", models.CharField(max_length=8)),
                ("hash", models.CharField(max_length=64)),
                ("source", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("target", "hash"), name="one_kernel_a_hash")],
            },
        ),
        migrations.CreateModel(
            name="JobKernel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("params", models.JSONField(null=True)),
                (
                    "branch",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="job_kernels",
                        to="search.branch",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="kernels", to="search.job"
                    ),
                ),
                (
                    "kernel",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="search.kernel"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="idea",
            name="bank_kernel",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="search.kernel"
            ),
        ),
        migrations.AddField(
            model_name="branch",
            name="kernel",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="branches",
                to="search.kernel",
            ),
        ),
        migrations.AddField(
            model_name="benchmarkresult",
            name="kernel",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="results", to="search.kernel"
            ),
        ),
        migrations.CreateModel(
            name="Operator",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("version", models.PositiveIntegerField(default=1)),
                ("source", models.TextField()),
                ("source_hash", models.CharField(db_index=True, max_length=64)),
                ("builtin", models.BooleanField(default=False)),
                ("permitted", models.BooleanField(default=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "added_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="operator",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="jobs", to="search.operator"
            ),
        ),
        migrations.AddField(
            model_name="admission",
            name="operator",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="admissions", to="search.operator"
            ),
        ),
        migrations.CreateModel(
            name="Round",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("ideas", "Ideas"),
                            ("branches", "Branches"),
                            ("confirming", "Confirming"),
                            ("closed", "Closed"),
                        ],
                        default="ideas",
                        max_length=10,
                    ),
                ),
                ("note", models.TextField(blank=True)),
                ("shortlists", models.PositiveIntegerField(default=0)),
                ("grace_until", models.DateTimeField(null=True)),
                ("best_speedup", models.FloatField(null=True)),
                ("opened_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("closed_at", models.DateTimeField(null=True)),
                ("seeds", models.ManyToManyField(related_name="seeded_rounds", to="search.branch")),
            ],
        ),
        migrations.AddField(
            model_name="idea",
            name="round",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="ideas", to="search.round"
            ),
        ),
        migrations.AddField(
            model_name="exchange",
            name="round",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="exchanges", to="search.round"
            ),
        ),
        migrations.AddField(
            model_name="branch",
            name="round",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="branches", to="search.round"
            ),
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uid", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("name", models.CharField(max_length=200)),
                ("settings_data", models.JSONField()),
                (
                    "provenance",
                    models.CharField(
                        choices=[("local", "Local"), ("imported", "Imported"), ("recorded", "Recorded")],
                        default="local",
                        max_length=10,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("admitting", "Admitting"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("finished", "Finished"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        db_index=True,
                        default="admitting",
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("waiting_for", models.TextField(blank=True)),
                (
                    "ends_as",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("admitting", "Admitting"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("finished", "Finished"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        max_length=10,
                    ),
                ),
                ("ends_because", models.TextField(blank=True)),
                ("focus_round", models.PositiveIntegerField(default=0)),
                ("host", models.CharField(blank=True, max_length=32)),
                ("round_number", models.PositiveIntegerField(default=0)),
                ("idea_count", models.PositiveIntegerField(default=0)),
                ("branch_count", models.PositiveIntegerField(default=0)),
                ("last_event", models.PositiveIntegerField(default=0)),
                ("tokens_in", models.BigIntegerField(default=0)),
                ("tokens_out", models.BigIntegerField(default=0)),
                ("tokens_estimated", models.BooleanField(default=False)),
                ("cost_usd", models.FloatField(default=0)),
                ("cost_unknown", models.BooleanField(default=False)),
                ("gpu_s", models.FloatField(default=0)),
                ("banked_wall_s", models.FloatField(default=0)),
                ("running_since", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "admission",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="search.admission",
                    ),
                ),
                (
                    "admission_job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="admitted_runs",
                        to="search.job",
                    ),
                ),
                (
                    "best",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="search.branch",
                    ),
                ),
                (
                    "cloned_from",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="clones",
                        to="search.run",
                    ),
                ),
                (
                    "focus",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="search.branch",
                    ),
                ),
                (
                    "operator",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="runs", to="search.operator"
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="round",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="rounds", to="search.run"
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="jobs",
                to="search.run",
            ),
        ),
        migrations.AddField(
            model_name="idea",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="ideas", to="search.run"
            ),
        ),
        migrations.CreateModel(
            name="ExperimentRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("arm", models.CharField(max_length=60)),
                (
                    "experiment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="members",
                        to="search.experiment",
                    ),
                ),
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="membership",
                        to="search.run",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="exchange",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="exchanges",
                to="search.run",
            ),
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("run", "Run"),
                            ("round", "Round"),
                            ("idea", "Idea"),
                            ("branch", "Branch"),
                            ("exchange", "Exchange"),
                            ("review", "Review"),
                        ],
                        max_length=10,
                    ),
                ),
                ("data", models.JSONField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="search.run",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="branch",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="branches",
                to="search.run",
            ),
        ),
        migrations.CreateModel(
            name="Runner",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200, unique=True)),
                (
                    "transport",
                    models.CharField(
                        choices=[("broker", "Broker"), ("files", "Files")], default="broker", max_length=10
                    ),
                ),
                ("target", models.CharField(max_length=8)),
                ("environment_key", models.CharField(max_length=16)),
                ("environment_data", models.JSONField()),
                ("stopped", models.BooleanField(default=False)),
                ("seen_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("idle_at", models.DateTimeField(null=True)),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="search.job",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="runner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="jobs",
                to="search.runner",
            ),
        ),
        migrations.CreateModel(
            name="Shape",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("overrides", models.JSONField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "branch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="shapes", to="search.branch"
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="search.job"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "decision",
                    models.CharField(
                        choices=[("approve", "approved"), ("reject", "rejected"), ("revoke", "revoked")],
                        max_length=10,
                    ),
                ),
                ("final", models.BooleanField(default=True)),
                ("username", models.CharField(max_length=150)),
                ("reason", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "result",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="approvals",
                        to="search.benchmarkresult",
                    ),
                ),
                (
                    "branch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="approvals",
                        to="search.branch",
                    ),
                ),
                (
                    "shape",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="search.shape",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="operator",
            constraint=models.UniqueConstraint(fields=("name", "version"), name="one_operator_version"),
        ),
        migrations.AddConstraint(
            model_name="round",
            constraint=models.UniqueConstraint(fields=("run", "number"), name="one_round_a_number"),
        ),
        migrations.AddConstraint(
            model_name="idea",
            constraint=models.UniqueConstraint(fields=("run", "key"), name="one_idea_a_key"),
        ),
        migrations.AddIndex(
            model_name="exchange",
            index=models.Index(fields=["state", "run"], name="search_exch_state_a0a58f_idx"),
        ),
        migrations.AddConstraint(
            model_name="exchange",
            constraint=models.UniqueConstraint(fields=("run", "key"), name="one_exchange_a_key"),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(fields=("run", "number"), name="one_event_a_number"),
        ),
        migrations.AddIndex(
            model_name="branch",
            index=models.Index(fields=["run", "state"], name="search_bran_run_id_99e337_idx"),
        ),
        migrations.AddIndex(
            model_name="branch",
            index=models.Index(fields=["run", "status", "time_ms"], name="search_bran_run_id_cab241_idx"),
        ),
        migrations.AddIndex(
            model_name="branch",
            index=models.Index(fields=["run", "kernel"], name="search_bran_run_id_07532b_idx"),
        ),
        migrations.AddConstraint(
            model_name="branch",
            constraint=models.UniqueConstraint(fields=("run", "key"), name="one_branch_a_key"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["state", "run"], name="search_job_state_7730c8_idx"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["run", "kind"], name="search_job_run_id_68e328_idx"),
        ),
    ]
