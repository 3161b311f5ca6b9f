import re
from urllib.parse import urlsplit

from docs.pages import PAGES, ROOT, each_page, find, parse


def anchors(page):
    """As GitHub makes them from headings."""
    headings = find(parse(page), "heading")
    titles = ("".join(part.content for part in find(heading, "text", "code_inline")) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def relative_links(page):
    for link in find(parse(page), "link", "image"):
        url = urlsplit(link.attrs.get("href", link.attrs.get("src")))
        if not url.scheme:
            yield (page.parent / url.path).resolve() if url.path else page, url.fragment


@each_page
def test_links_resolve(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_links_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {target for target, _ in relative_links(readme)} == {readme}
