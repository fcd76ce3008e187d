"""An upload is answered with its thumbnails, which `thumbtrio.render` makes during the request.

MEDIA=media python django_photos.py runserver
curl -F photo=@photo.jpg localhost:8000/photos
"""

import os
import sys
import uuid

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import execute_from_command_line
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST
from django.views.static import serve

import thumbtrio
from thumbtrio import Specification

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    MEDIA_ROOT=os.environ["MEDIA"],
    MEDIA_URL="/thumbs/",
)
VARIANTS = {"avatar": Specification(96, 96, transform="crop"), "card": Specification(400, 400)}


@require_POST
def upload(request):
    if "photo" not in request.FILES:
        return JsonResponse({"reason": "expected a file named photo"}, status=400)
    try:
        thumbnails = thumbtrio.render(request.FILES["photo"], VARIANTS.values())
    except thumbtrio.RenderError as error:
        return JsonResponse({"reason": str(error)}, status=503 if error.retryable else 422)
    key, described = uuid.uuid4().hex, {}
    for variant, thumbnail in zip(VARIANTS, thumbnails, strict=True):
        name = default_storage.save(f"{variant}/{key}.webp", ContentFile(thumbnail.data))
        url = default_storage.url(name)
        described[variant] = {"url": url, "width": thumbnail.width, "height": thumbnail.height}
    return JsonResponse(described, status=201)


urlpatterns = [
    path("photos", upload),
    path("thumbs/<path:path>", serve, {"document_root": settings.MEDIA_ROOT}),
]

if __name__ == "__main__":
    execute_from_command_line(sys.argv)
