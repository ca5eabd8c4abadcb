# Chromium, Chrome and the tools that drive them, headless.
# Start the browser with --no-sandbox, or add `seccomp: nested` to let it make its own sandbox.
version: 1
env:
  pass: [PLAYWRIGHT_BROWSERS_PATH, PUPPETEER_EXECUTABLE_PATH, CHROME_BIN, CHROME_PATH]
filesystem:
  read:
    - "${PLAYWRIGHT_BROWSERS_PATH?}"
    # As patterns, these are granted where they exist and pass in silence where they do not.
    - ~/.cache/ms-playwright/chromium*
    - ~/.cache/puppeteer/chrome*
    - /var/cache/fontconfig*
