from django.conf import settings
from django.db import models


class Author(models.Model):
    name = models.TextField()


class Book(models.Model):
    title = models.TextField(db_index=True)
    author = models.ForeignKey(Author, models.CASCADE)


class Review(models.Model):
    book = models.ForeignKey(Book, models.CASCADE, related_name="reviews")
    reader = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    stars = models.SmallIntegerField()


class Loan(models.Model):
    """The loans that are not yet paid are the worker's queue."""

    reference = models.TextField(unique=True)
    book = models.ForeignKey(Book, models.CASCADE)
    reader = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    paid = models.BooleanField(default=False, db_index=True)
