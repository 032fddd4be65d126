import http.client
import json
import signal

from tests.programs import finish, start_program


def post(address, path, body):
    connection = http.client.HTTPConnection(address, timeout=30)
    connection.request("POST", path, body, {"Connection": "close"})
    return connection.getresponse()


def test_the_web_server_streams_takes_a_redirect_and_tears_down_on_disconnect():
    server = start_program("""
        import runpy, sys
        sys.argv[1:] = ["--port", "0"]
        runpy.run_path("docs/examples/web_server.py", run_name="__main__")
    """)
    try:
        address = server.stdout.readline().strip().rpartition("//")[2]
        with post(address, "/tasks", "Plan the release.") as stream:
            path = f"/tasks/{json.loads(stream.readline())['run_id']}/redirect"
            assert server.stdout.readline() == "search_archive has started\n"
            with post(address, path, "Just the restores.") as receipt:
                assert json.load(receipt)["status"] == "interrupt_requested"
            *_, ending, outcome = map(json.loads, stream)
        assert server.stdout.readline() == "search_archive has stopped\n"
        assert (ending["state"], ending["revision"]) == ("completed", 1)
        assert "Just the restores." in outcome["result"]

        with post(address, "/tasks", " ") as stream:
            assert "isn't blank" in json.load(stream)["error"]

        with post(address, "/tasks", "Plan another."):
            assert server.stdout.readline() == "search_archive has started\n"
        assert server.stdout.readline() == "search_archive has stopped\n"
        with post(address, path, "Hello?") as refusal:
            assert refusal.status == 404
    finally:
        server.send_signal(signal.SIGTERM)
        done = finish(server)
    assert done.stderr == ""
