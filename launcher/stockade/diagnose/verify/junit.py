"""Evidence as a JUnit report."""

import os
from collections.abc import Sequence
from xml.etree import ElementTree

from stockade.diagnose.verify.model import Evidence
from stockade.messages import printable
from stockade.state.audit import open_log


def write(path: str, evidence: Sequence[Evidence]) -> None:
    """XML cannot hold most control characters, not even escaped, so names are made printable."""
    root = ElementTree.Element("testsuites")
    counts = {"tests": str(len(evidence)), "failures": str(sum(not each.ok for each in evidence))}
    suite = ElementTree.SubElement(root, "testsuite", counts, name="stockade verify")
    for each in evidence:
        name = printable(each.subject)
        case = ElementTree.SubElement(suite, "testcase", classname=each.group, name=name)
        text = printable(f"expected {each.expected}, observed {each.summary}")
        if not each.ok:
            ElementTree.SubElement(case, "failure", message=text)
        ElementTree.SubElement(case, "system-out").text = text
    ElementTree.indent(root)
    with open(open_log(path), "wb") as file:
        if os.path.isfile(path):
            file.truncate(0)
        file.write(ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")
