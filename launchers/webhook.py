"""Posts a run's summary. The URL is a secret, so no message repeats it."""

import html
import http.client
import json
import time
import urllib.error
import urllib.request

TIMEOUT_S = 10
PAUSES_S = (1, 3)


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET, and call the lost summary a success."""

    def redirect_request(self, *args: object) -> None:
        return None


def post(url: str, text: str) -> str | None:
    """What went wrong, or None. Only a refusal is tried again: after a timeout it may have arrived."""
    if not url.startswith(("http://", "https://")):
        return "it is not an http or https URL"
    # Chat services read <...> as a link or a mention.
    body = json.dumps({"text": html.escape(text, quote=False)}).encode()
    for pause in (*PAUSES_S, None):
        try:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            urllib.request.build_opener(_NoRedirect).open(request, timeout=TIMEOUT_S).close()
            break
        except urllib.error.HTTPError as error:
            if pause is None or (error.code < 500 and error.code != 429):
                return f"the server answered {error.code}"
            time.sleep(pause)
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            return f"it could not be reached ({type(reason).__name__})"
    return None
