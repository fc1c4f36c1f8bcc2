from django.urls import path

from library import views

urlpatterns = [
    path("health", views.health),
    path("login", views.login),
    path("books", views.books),
    path("books/<int:book_id>", views.book),
    path("books/<int:book_id>/reviews", views.reviews),
    path("search", views.search),
    path("loans", views.borrow),
    path("me/loans", views.my_loans),
]
