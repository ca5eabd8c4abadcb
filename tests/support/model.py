"""A scripted stand-in for the Messages API: one tool call a turn, then a closing text."""

import json

from support.network import Web


def tool_results(request):
    blocks = (
        block
        for message in request["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
    )
    return [block for block in blocks if block["type"] == "tool_result"]


def messages_api(steps):
    class MessagesApi(Web):
        def respond(self):
            if not self.path.partition("?")[0].endswith("/v1/messages"):
                return self.reply(b"{}", "application/json")
            request = json.loads(self.body)
            turn = len(tool_results(request))
            if request.get("tools") and turn < len(steps):
                name, arguments = steps[turn]
                block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
                stop = "tool_use"
            else:
                block = {"type": "text", "text": ""}
                delta, stop = {"type": "text_delta", "text": "All done."}, "end_turn"
            usage = {"input_tokens": 1, "output_tokens": 1}
            message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "content": []}
            events = {
                "message_start": {
                    "message": {**message, "model": request["model"], "usage": usage}
                },
                "content_block_start": {"index": 0, "content_block": block},
                "content_block_delta": {"index": 0, "delta": delta},
                "content_block_stop": {"index": 0},
                "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
                "message_stop": {},
            }
            stream = "".join(
                f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"
                for kind, data in events.items()
            )
            return self.reply(stream.encode(), "text/event-stream")

    return MessagesApi
