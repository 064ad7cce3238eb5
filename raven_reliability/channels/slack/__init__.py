from raven_reliability.channels.chat import ChatTransport


class Slack(ChatTransport):
    pass
