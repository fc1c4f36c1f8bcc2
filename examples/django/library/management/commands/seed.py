"""Migrate an empty database, and fill it with 100,000 books, 20,000 reviews and 20 readers."""

from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command
from django.db import connection

ROWS = """
    INSERT INTO library_author (name) SELECT 'Author ' || n FROM generate_series(1, 1000) n;
    INSERT INTO library_book (title, author_id) SELECT 'Book ' || n, 1 + n % 1000 FROM generate_series(1, 100000) n;
    INSERT INTO library_review (book_id, reader_id, stars)
    SELECT book, reader, 1 + (book + reader) % 5 FROM generate_series(1, 1000) book, generate_series(1, 20) reader;
"""


class Command(BaseCommand):
    def handle(self, **options: object) -> None:
        call_command("migrate")
        for number in range(1, 21):
            User.objects.create_user(f"reader{number}", password="example")
        with connection.cursor() as cursor:
            cursor.execute(ROWS)
