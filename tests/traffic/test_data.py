"""Rows, secrets and bodies."""

import ast
import base64
import csv
import json
import os
import tracemalloc
import uuid
from email import message_from_bytes
from urllib.parse import parse_qs, unquote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalelab.definition.data import Data, read_table, rows_of
from scalelab.definition.workload import Load, Request
from scalelab.errors import BadInput
from scalelab.load import tables
from scalelab.load.plan import Unused, make_plan

ECHO = 'print(repr((path, head, body)), file=open("seen", "a"))'
HOSTILE = ['a"b\\', "x&y=z", "../up?q#f", "two\r\nX-Evil: 1\r\n\r\nGET / HTTP/1.1", "é😀 +%41", '", "admin": "1', "{n}"]


def received(project, start):
    lines = map(ast.literal_eval, (project.root / "seen").read_text().splitlines())
    return [one for one in lines if one[0].startswith(start)]


def test_no_row_alters_the_shape_of_a_request(project):
    project.server(ECHO)
    with (project.root / "experiments/rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["The Text", "size"], *([text, "12"] for text in HOSTILE)])
    (project.root / "experiments/image.png").write_bytes(binary := bytes(range(256)) + b"\r\n--")
    project.write("experiments/body.json", '{"in": "<{rows.The Text}>", "bare": {rows.The Text}, "size": {rows.SIZE}}')
    flow = """
        [data.rows]
        file = "rows.csv"
        [[load.flows]]
        name = "all"
        steps = [
            { path = "/get/{rows.The Text}/end?q={rows.The Text}&last=1", headers = { X-Note = "{rows.The Text}" } },
            { path = "/json", method = "POST", body_template = "body.json" },
            { path = "/form", method = "POST", form = { text = "{rows.The Text}", "a b" = [1, true] } },
            { path = "/parts", method = "PUT", multipart = { text = "{rows.The Text}", i = { file = "image.png" } } },
        ]
    """
    project.experiment("rate_rps = 28\nduration_s = 0.25", more=flow, path=None)
    assert project.figures()["ok_share"] == 1
    gets = received(project, "/get")
    assert {unquote(path.split("/")[2]) for path, _, _ in gets} == set(HOSTILE)
    for path, head, _ in gets:
        assert parse_qs(path.split("/end?")[1]) == {"q": [unquote(path.split("/")[2])], "last": ["1"]}
        assert "\nx-evil" not in head.lower()
    documents = {body for _, _, body in received(project, "/json")}
    assert sorted(map(json.loads, documents), key=lambda one: one["bare"]) == [
        {"in": f"<{text}>", "bare": text, "size": 12} for text in sorted(HOSTILE)
    ]
    forms = [parse_qs(body.decode()) for _, _, body in received(project, "/form")]
    assert ({one.pop("text")[0] for one in forms}, forms[0]) == (set(HOSTILE), {"a b": ["1", "true"]})
    texts = set()
    for _, head, body in received(project, "/parts"):
        text, image = message_from_bytes(head.partition("\r\n")[2].encode() + body).get_payload()
        assert (image.get_filename(), image.get_content_type()) == ("image.png", "image/png")
        assert binary + b"\r\n--scalelab" in body
        texts.add(text.get_payload(decode=True).decode())
    assert texts == set(HOSTILE)


def test_a_secret_arrives_and_is_neither_stored_nor_shown(project):
    secret, env = 'hun/ter "2"&é', '"{env.GF_PASSWORD}"'
    project.server(f"{ECHO}\nreturn reply(500 if os.path.exists('broken') else 200, path.encode() + body)")
    metric = '[metrics.none]\ncommand = ["echo", "0"]\nexample = ["echo"]'
    load = f"rate_rps = 20\nduration_s = 0.2\nmethod = 'POST'\nbody = '{{\"p\": {env}}}'"
    project.experiment(load, more=metric, path="/?p={env.GF_PASSWORD}")
    unset = project.run()
    assert (unset.returncode, "Set GF_PASSWORD" in unset.stderr) == (2, True)
    assert project.run(env=os.environ | {"GF_PASSWORD": secret}).returncode == 0
    assert json.loads(received(project, "/")[-1][2]) == {"p": secret}
    project.write("broken", "")
    failed = project.run(env=os.environ | {"GF_PASSWORD": secret})
    assert ("hun" in failed.stderr + failed.stdout, failed.stderr.count("{env.GF_PASSWORD}")) == (False, 4)
    for notes in project.root.glob("results/.runs/**/history-*.json"):
        assert b"hun" not in b"".join(map(base64.b64decode, json.loads(notes.read_text())["bodies"]))
    assert not [path for path in project.root.glob("results/**/*") if path.is_file() and b"hun%2F" in path.read_bytes()]


def test_a_uuid_is_new_for_each_flow_and_each_trial_and_a_row_drawn_once_never_repeats(project):
    project.server(ECHO)
    flow = f"""
        [data.codes]
        values = {list(range(100))}
        draw = "once"
        [[load.flows]]
        name = "both"
        steps = [{{ path = "/make/{{uuid}}/{{codes}}" }}, {{ path = "/read/{{uuid}}/{{codes}}" }}]
    """
    project.experiment("rate_rps = 99\nduration_s = 1", more=flow, path=None)
    assert project.run().returncode == 0
    made, read = ([path.split("/")[2:] for path, _, _ in received(project, start)] for start in ("/make", "/read"))
    assert sorted(made) == sorted(read)
    assert len({uuid.UUID(one) for one, _ in made if uuid.UUID(one).version == 4}) == len(made) >= 200
    assert sorted(int(code) for _, code in made[:100]) == list(range(100))

    (project.root / "seen").unlink()
    for pace in ("rate_rps = 100", "users = 2"):
        project.experiment(f"{pace}\nduration_s = 1", more=flow, path=None)
        done = project.run()
        assert (done.returncode, "each of its 100 rows is drawn once" in done.stderr) == (2, True)
    assert not (project.root / "seen").exists()


def drawn(tmp_path, draw, unused=None, rate_rps=6000):
    data = {"t": read_table(Data(values=(1, 2, 3), draw=draw), tmp_path, "")}
    mix = (Request(path="/a/{t}"), Request(path="/b/{t}"))
    return make_plan(Load(requests=mix, rate_rps=rate_rps, duration_s=2, warmup_s=0, data=data), 1, unused).rows[:, 0]


def test_rows_follow_how_they_are_drawn(tmp_path):
    assert drawn(tmp_path, "in_order")[:7].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert np.bincount(drawn(tmp_path, "random")) / 12_000 == pytest.approx([1 / 3] * 3, abs=0.02)
    assert np.bincount(drawn(tmp_path, "zipf")) / 12_000 == pytest.approx([6 / 11, 3 / 11, 2 / 11], abs=0.02)
    unused = Unused()
    assert drawn(tmp_path, "once", unused, rate_rps=1).tolist() == [0, 1]
    with pytest.raises(BadInput, match="4 are needed"):
        drawn(tmp_path, "once", unused, rate_rps=1)


def table_of(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    return read_table(Data(file="t.csv"), tmp_path, "data.t")


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffname,city\r\nAnn,"Köln, DE"\r\nBob,Rome\r\n',
        "name;city\nAnn;Köln, DE\nBob;Rome\n;\n\n",
        'sep=;\r\n"name";"city"\r\n"Ann";"Köln, DE"\r\n"Bob";"Rome"',
        "name\tcity\rAnn\tKöln, DE\rBob\tRome",
        '\n,,\nname,city,,\nAnn,"Köln, DE",,\n\nBob,Rome\n,,,\n',
        'name, city\nAnn, "Köln, DE"\nBob , Rome \n',
    ],
)
def test_a_csv_as_people_save_it_is_the_same_table(tmp_path, content):
    assert (
        table_of(tmp_path, content.encode()).digest
        == table_of(tmp_path, 'name,city\nAnn,"Köln, DE"\nBob,Rome'.encode()).digest
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name\nKöln".encode("cp1252"), "not UTF-8"),
        ("name\nAnn".encode("utf-16"), "not UTF-8"),
        (b"a,b\n1,2\n1,2,3", "line 3 has 3 values"),
        (b"a,b\n1", "line 2 has 1 values"),
        (b'a,b\n"1,2\n3,4', "Check its quotes"),
        (b"a,a\n1,2", "two columns are named `a`"),
        (b"a,b;c\n1,2;3", "which is the `delimiter`"),
        (b"a,b\n", "no rows"),
        (b"", "empty"),
    ],
)
def test_a_csv_that_could_be_misread_gets_a_message(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        table_of(tmp_path, content)


cells = st.text(st.sampled_from('ab,;\t"\r\n é'), max_size=5)


@given(st.lists(st.tuples(cells.map("x{}".format), cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, rows, delimiter):
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("a", "b"), *rows])
    assert list(rows_of(Data(file=str(tmp_path / "t.csv")))) == [["a", "b"], *map(list, rows)]


def test_a_large_file_is_never_in_memory(tmp_path):
    (tmp_path / "t.csv").write_text("id,text\n" + "".join(f"{row},{'x' * 200}\n" for row in range(50_000)))
    tracemalloc.start()
    table = read_table(Data(file="t.csv"), tmp_path, "")
    path = tables.stored("t", table, tmp_path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (table.count, path.stat().st_size, peak_bytes < 2_000_000) == (50_000, 400_004, True)


def test_an_empty_value_may_not_drop_a_segment_of_a_path(project):
    project.experiment(more='[data.ids]\nvalues = ["1", ""]', path="/items/{ids}")
    done = project.run()
    assert (done.returncode, "in row 2 of `ids`" in done.stderr) == (2, True)
