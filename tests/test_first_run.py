"""From an empty directory to a signed reply."""

from tests.harness.service import TOKEN


def test_a_posted_message_is_answered_at_the_webhook(make_service, receiver):
    clients = f'[clients.test]\ntoken = "{TOKEN}"\nchannels = ["shop"]'
    service = make_service(f'[agents.assistant]\nkind = "echo"\n{receiver.config()}\n{clients}').start()

    status = service.wait_for(service.say("hello", context={"order": 7}), "completed", "delivered")

    (event,) = receiver.calls
    assert (event["type"], event["data"]["text"], event["data"]["final"]) == ("reply", "hello", True)
    assert (event["data"]["turn_id"], event["data"]["context"]) == (status["id"], {"order": 7})
    assert service.stop() == 0
