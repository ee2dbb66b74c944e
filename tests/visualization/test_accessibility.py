from pathlib import Path

import pytest

import nearkin

AXE_PATH = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
FIND_VIOLATIONS = """async () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  const rules = { "target-size": { enabled: true } };
  const { violations } = await axe.run({ rules, resultTypes: ["violations"] });
  return Object.fromEntries(violations.map((each) => [each.id, each.nodes[0].html]));
}"""
OPTIONS = {"k": 2, "weights": "distance", "scale": "standard", "metric": "euclidean"}


@pytest.fixture(scope="module")
def axe_source(fail_or_skip):
    if not AXE_PATH.exists():
        fail_or_skip("the accessibility tests need axe-core, which `make test` installs with npm")
    return AXE_PATH.read_text("utf-8")


@pytest.mark.parametrize(
    ("labels", "options", "width"),
    [
        (("no", "yes"), {"positive": "no", "threshold": 0.2}, 390),
        (tuple("abcdef"), {"balance": True}, 1100),
        (None, {}, 390),
    ],
    ids=["two classes", "many classes", "regression"],
)
def test_report_has_no_axe_violations(axe_source, open_report, make_table, labels, options, width):
    table = make_table(48, labels, names=("monthly salary", "outstanding debt"))
    page = open_report(nearkin.train(table, **OPTIONS, **options), width=width)
    page.evaluate(axe_source)
    assert page.evaluate(FIND_VIOLATIONS) == {}
    if labels is None:  # The check can fail.
        page.evaluate("document.getElementById('slider').removeAttribute('aria-label')")
        assert list(page.evaluate(FIND_VIOLATIONS)) == ["label"]
