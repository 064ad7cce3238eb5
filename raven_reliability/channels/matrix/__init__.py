from raven_reliability.channels.chat import ChatTransport


class Matrix(ChatTransport):
    pass
