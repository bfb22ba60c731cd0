"""Looks at the canvas through the module that draws it."""

from tests.support.pages import url

_EXPOSE = "async () => { window.view = (await import('/static/js/tree/page.js')).view; }"


def open_tree(page, run, query=""):
    page.goto(url("run", run.pk) + query)
    wait_for_tree(page)


def wait_for_tree(page):
    page.evaluate(_EXPOSE)
    until(page, "performance.getEntriesByName('tree-shown').length")


def until(page, condition):
    page.wait_for_function(f"() => {condition}")


def shown(page):
    return set(page.evaluate("() => [...view.layout.boxOf.keys()].map((node) => node.id)"))


def click_node(page, name, **options):
    """With the mouse, once the node has been brought on screen."""
    x, y = page.evaluate(
        """(name) => {
          const box = view.layout.boxOf.get(view.model.nodes.get(name));
          view.centre(box.x + box.width / 2, box.y);
          return [view.camera.width / 2, view.camera.height / 2];
        }""",
        name,
    )
    page.locator("#tree").click(position={"x": x, "y": y}, **options)
