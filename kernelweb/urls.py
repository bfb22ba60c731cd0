from django.urls import include, path

urlpatterns = [
    path("api/", include("search.api.urls")),
    path("", include("search.urls")),
]
