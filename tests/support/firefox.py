"""Real Firefox, through geckodriver. Playwright drives only builds of its own reliably."""

import contextlib
import os
import sys
from unittest import mock

from support.commands import ROOT, wait_until
from support.peers import peer, require

# geckodriver's own preferences turn off updates and reports. With these no name is resolved at all.
_OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.update.enabled": False,
    "dom.push.connection.enabled": False,
}


@contextlib.contextmanager
def firefox(address):
    driver_path, library = peer("firefox", "geckodriver"), ROOT / ".peers" / "selenium"
    require(library.exists(), "selenium; run .ci/install-peers selenium")
    with mock.patch.object(sys, "path", [*sys.path, str(library)]):
        from selenium import webdriver

        options = webdriver.FirefoxOptions()
        options.binary_location = str(driver_path.with_name("FirefoxApp") / "firefox")
        for argument in ("--headless", "--width=1440", "--height=1000"):
            options.add_argument(argument)
        for name, value in _OFFLINE.items():
            options.set_preference(name, value)
        # With the driver's path given, Selenium does not run its manager, which would download one.
        libraries = {"LD_LIBRARY_PATH": str(driver_path.parents[1] / "lib")}
        service = webdriver.FirefoxService(str(driver_path), env=os.environ | libraries)
        with webdriver.Firefox(options, service) as driver:
            driver.get(address)
            yield Page(driver, lambda: webdriver.ActionChains(driver, duration=0))


class Page:
    def __init__(self, driver, actions):
        self.driver, self.actions = driver, actions

    def find(self, selector, text=""):
        """The first element with that text, once there is one."""
        script = """return [...document.querySelectorAll(arguments[0])]
                        .find(it => it.textContent.includes(arguments[1]))"""
        return wait_until(lambda: self.driver.execute_script(script, selector, text), pause_s=0.05)

    def values(self, selector):
        """For each row, the values of its cells."""
        self.find(selector)
        script = """return [...document.querySelectorAll(arguments[0])]
                        .map(row => [...row.cells].map(it => it.dataset.value))"""
        return self.driver.execute_script(script, selector)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def tips(self, label):
        """What the pointer finds along the lowest stripe of a rank's line."""
        self.find(".timeline[data-state=ready]")
        line, canvas = self.find(".tl-labels .name", label), self.find(".timeline canvas")
        for tenths in range(1, 10):
            x = line.rect["width"] / 2 + canvas.rect["width"] * tenths / 10
            self.actions().move_to_element_with_offset(line, x, 0.3 * line.rect["height"]).perform()
            yield self.find(".tl-tip").get_property("textContent")
