"""A JSON API. Its clients are programs, so it has no CSRF check."""

import json

from django.conf import settings
from django.contrib import auth
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from library import payments
from library.models import Book, Loan

PAGE = 20


def _shown(book: Book) -> dict[str, object]:
    return {"id": book.id, "title": book.title, "author": book.author.name}


def _not_logged_in() -> JsonResponse:
    return JsonResponse({"error": "Log in first."}, status=401)


@require_GET
def health(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


@require_POST
def login(request: HttpRequest) -> JsonResponse:
    given = json.loads(request.body)
    reader = auth.authenticate(username=given["name"], password=given["password"])
    if reader is None:
        return JsonResponse({"error": "Wrong name or password."}, status=401)
    auth.login(request, reader)
    return JsonResponse({"name": reader.get_username()})


@require_GET
def books(request: HttpRequest) -> JsonResponse:
    newest = Book.objects.select_related("author").order_by("-id")[:PAGE]
    return JsonResponse({"books": [_shown(book) for book in newest]})


@require_GET
def book(request: HttpRequest, book_id: int) -> JsonResponse:
    return JsonResponse(_shown(get_object_or_404(Book.objects.select_related("author"), id=book_id)))


@require_GET
def reviews(request: HttpRequest, book_id: int) -> JsonResponse:
    found = get_object_or_404(Book, id=book_id).reviews.select_related("reader").order_by("id")[:PAGE]
    return JsonResponse({"reviews": [{"reader": one.reader.username, "stars": one.stars} for one in found]})


@require_GET
def search(request: HttpRequest) -> JsonResponse:
    found = Book.objects.select_related("author").filter(title=request.GET["title"])[:PAGE]
    return JsonResponse({"books": [_shown(book) for book in found]})


@require_POST
def borrow(request: HttpRequest) -> JsonResponse:
    if not request.user.is_authenticated:
        return _not_logged_in()
    given = json.loads(request.body)
    # Until the commit, the worker cannot see the loan.
    with transaction.atomic():
        loan = Loan.objects.create(reference=given["reference"], book_id=given["book"], reader=request.user)
        if settings.CHARGE_IN_REQUEST:
            payments.charge(loan)
    return JsonResponse({"reference": loan.reference, "paid": loan.paid}, status=201)


@require_GET
def my_loans(request: HttpRequest) -> JsonResponse:
    if not request.user.is_authenticated:
        return _not_logged_in()
    loans = Loan.objects.filter(reader=request.user).order_by("-id").values("reference", "book__title", "paid")
    return JsonResponse({"loans": list(loans[:PAGE])})
