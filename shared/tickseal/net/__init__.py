"""The one client for outgoing HTTP. The shipped handlers, the chat tools and the API's client all use it."""
