"""The Celery app, and the messages that the engine sends through it."""

from django.conf import settings
from kombu.entity import Queue

from gpu_runner.contracts import Job
from gpu_runner.messages import ENGINE_QUEUE, UNREACHABLE, celery_app, job_queue

CALL_TASK = "kernelweb.call_model"
# Calls last minutes. On a queue of their own they can have their own workers, and hold up no verdict.
CALL_QUEUE = "kernelweb.models"

app = celery_app(settings.BROKER_URL)
app.set_default()  # or a pool's threads run tasks under Celery's own app, whose broker is another
app.conf.update(
    task_routes={CALL_TASK: {"queue": CALL_QUEUE}},
    task_queues=[Queue(name, routing_key=name) for name in (ENGINE_QUEUE, CALL_QUEUE)],
    worker_pool="threads",
    worker_concurrency=512,  # threads are made as they are needed, and one that calls a model only waits
    worker_prefetch_multiplier=0,  # a pool of threads that has met a limit on prefetching sleeps for seconds
    worker_hijack_root_logger=False,
    worker_enable_remote_control=False,
)
if settings.EMBEDDED:
    app.conf.update(broker_transport_options={"polling_interval": 0.02})


def answers() -> bool:
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except UNREACHABLE:
        return False
    return True


def send_calls(exchange_ids: list[int]) -> None:
    for exchange_id in exchange_ids:
        app.send_task(CALL_TASK, args=[exchange_id])


def send_job(job: Job, environment_key: str) -> None:
    queue = job_queue(job.target, environment_key)
    with app.producer_or_acquire() as producer:
        producer.publish(
            job.model_dump_json(),
            content_type="application/json",
            content_encoding="utf-8",
            exchange="",
            routing_key=queue.name,
            declare=[queue],
            retry=True,
            retry_policy=app.conf.task_publish_retry_policy,
        )
