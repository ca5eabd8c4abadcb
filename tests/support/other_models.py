"""Scripted stand-ins for the model APIs of Codex, Gemini CLI and aider."""

import json

from support.network import Web


def _stream(*events):
    return "".join(
        f"data: {json.dumps(event)}\n\n" for event in events
    ).encode(), "text/event-stream"


def responses_api(commands):
    class ResponsesApi(Web):
        def respond(self):
            if self.command != "POST":  # it tries a WebSocket first
                return self.reply(b"", status=426)
            turn = self.body.count(b'"function_call_output"')
            content = [{"type": "output_text", "text": "All done."}]
            item = {"type": "message", "role": "assistant", "content": content}
            if turn < len(commands):
                item = {"type": "function_call", "name": "exec_command", "call_id": f"call{turn}"}
                item["arguments"] = json.dumps({"cmd": commands[turn]})
            done = {"type": "response.completed", "response": {"id": f"response{turn}"}}
            return self.reply(*_stream({"type": "response.output_item.done", "item": item}, done))

    return ResponsesApi


def gemini_api(steps):
    class GeminiApi(Web):
        def respond(self):
            turn = self.body.count(b'"functionResponse"')
            part = {"text": "All done."}
            if turn < len(steps):
                part = {"functionCall": dict(zip(("name", "args"), steps[turn], strict=True))}
            candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
            return self.reply(*_stream({"candidates": [candidate]}))

    return GeminiApi


def chat_api(text):
    class ChatApi(Web):
        def respond(self):
            if json.loads(self.body).get("stream"):
                choice = {"index": 0, "delta": {"content": text}, "finish_reason": "stop"}
                return self.reply(*_stream({"id": "1", "choices": [choice]}))
            message = {"role": "assistant", "content": "fix: the answer"}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return self.reply(json.dumps({"choices": [choice]}).encode(), "application/json")

    return ChatApi
