from celery import Celery
from jobs import work

app = Celery()
app.task(work, name="work")
