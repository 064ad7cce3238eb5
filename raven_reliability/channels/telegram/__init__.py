from raven_reliability.channels.chat import ChatTransport


class Telegram(ChatTransport):
    pass
