"""The bridge under a real Raven, with stand-ins for the model, Weixin and Telegram."""
