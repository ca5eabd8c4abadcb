"""Real HTTP clients, none of them set up for a proxy or an authority. Each prints a page."""

import shutil
from pathlib import Path

JAVA = """
    import java.net.URI;
    import java.net.http.*;
    class Get {
        public static void main(String[] words) throws Exception {
            var request = HttpRequest.newBuilder(URI.create(words[0])).build();
            var body = HttpResponse.BodyHandlers.ofString();
            System.out.print(HttpClient.newHttpClient().send(request, body).body());
        }
    }
"""
PYTHON = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')"
NODE = "fetch(process.argv[1]).then(r => r.text()).then(text => process.stdout.write(text))"
NO_PROXY = "env -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY -u http_proxy -u https_proxy -u all_proxy"
CLIENTS = {
    "curl": ("connect", "curl -fsS"),
    "curl, direct": ("direct", f"{NO_PROXY} curl -fsS"),
    "wget": ("connect", "wget -qO-"),
    "python": ("connect", f'python3 -c "{PYTHON}"'),
    "python, direct": ("direct", f'{NO_PROXY} python3 -c "{PYTHON}"'),
    "node": ("direct", f'node -e "{NODE}"'),
    "java": ("direct", "java -XX:TieredStopAtLevel=1 Get.java"),
}


def install(box):
    box.write("Get.java", JAVA)
    box.env["PATH"] += "".join(f":{Path(shutil.which(name)).parent}" for name in ("node", "java"))
