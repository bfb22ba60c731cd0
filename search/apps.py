from django.apps import AppConfig


class SearchConfig(AppConfig):
    name = "search"

    def ready(self) -> None:
        from search import engine, review  # they import the models, which are not loaded before now

        engine.job_ended.connect(review.after_job)
