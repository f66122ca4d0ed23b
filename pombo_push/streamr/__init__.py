"""A Streamr peer for one stream. It knows nothing of Pombo.

`peer` is the way in. From the top down:

    member, neighbours, publisher     staying findable in a stream, and whom to exchange messages with
    delivery, messages                verifying, passing on and signing
    discovery, contacts               who is in the stream (layer 1)
    node, dht, search, records        who is in the network, and what it stores (layer 0)
    connector, signalling             making connections
    router, rpc, links, link          using them
    websocket, webrtc                 the two transports
    schema, contact, ids, bounded     the wire format, and containers that a stranger cannot grow
"""
