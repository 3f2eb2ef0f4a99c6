"""MkDocs hooks that let pages which are written for GitHub work on the site too."""

import logging
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

log = logging.getLogger("mkdocs.hooks")  # a warning here fails a strict build

# Code comes first, so that what only looks like a link is passed over.
CODE_OR_LINK = re.compile(
    r"^ *```.*?^ *```|`[^`\n]+`|(?<!!)\[(?P<text>[^\[\]]*)\]\((?P<path>\.\./[^)#\s]*)(?P<anchor>#[^)\s]*)?\)",
    re.DOTALL | re.MULTILINE,
)
_headings_seen = Counter()


def github_anchor(heading, separator="-"):
    """Return the anchor that GitHub gives a heading. It keeps Japanese, and numbers a page's repeats."""
    anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", separator)
    repeats = _headings_seen[anchor]
    _headings_seen[anchor] += 1
    return f"{anchor}-{repeats}" if repeats else anchor


def on_config(config):
    config.mdx_configs.setdefault("toc", {})["slugify"] = github_anchor


def on_page_markdown(markdown, page, config, files):
    """Turn each link that leaves docs/ into the file's path, or into its address if `repo_url` is set."""
    _headings_seen.clear()
    root, docs = Path(config.config_file_path).resolve().parent, Path(config.docs_dir).resolve()

    def on_the_site(link):
        if not link["path"]:
            return link[0]
        target = (Path(page.file.abs_src_path).parent / unquote(link["path"])).resolve()
        if target.is_relative_to(docs):
            return link[0]
        if not (target.is_relative_to(root) and target.exists()):
            log.warning("%s links to %s, which is not in the repository.", page.file.src_uri, link["path"])
            return link["text"]
        path = target.relative_to(root).as_posix()
        if config.repo_url:
            return f"[{link['text']}]({config.repo_url.rstrip('/')}/blob/HEAD/{path}{link['anchor'] or ''})"
        return link["text"] if path in link["text"] else f"{link['text']} (`{path}` in the repository)"

    return CODE_OR_LINK.sub(on_the_site, markdown)
