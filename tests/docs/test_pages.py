from typing import get_args

import pytest

from swarm.check.result import CHECK_CAUSES
from swarm.diagnose.vocabulary import Symptom
from tests.docs import flags
from tests.docs.pages import PAGES, ROOT, anchors, links, name_of


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(map(name_of, others)) - {link.partition("#")[0] for link in links(readme)} == set()


def test_the_flag_reference_is_current():
    assert flags.PAGE.read_text(encoding="utf-8") == flags.page(), "Run: python -m tests.docs.flags"


def test_the_glossary_has_every_symptom_and_cause():
    glossary = (ROOT / "docs/glossary.md").read_text(encoding="utf-8")
    assert [name for name in (*get_args(Symptom), *CHECK_CAUSES) if f"`{name}`" not in glossary] == ["none"]
