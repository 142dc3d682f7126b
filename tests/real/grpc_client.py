"""A proxyless gRPC client, and two backends for it to be sent to.

It prints the backends' ports, and then the name of the backend whenever another one answers.
"""

import sys
import time
from concurrent import futures

import grpc


def backend(name: str) -> tuple[grpc.Server, int]:
    server = grpc.server(futures.ThreadPoolExecutor(2))
    who = grpc.unary_unary_rpc_method_handler(lambda _request, _context: name.encode())
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("shop.Shop", {"Who": who})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, port


def main(target: str) -> None:
    backends = [backend("blue"), backend("green")]
    print("ports", *(port for _, port in backends), flush=True)
    call = grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]).unary_unary("/shop.Shop/Who")
    last = None
    for _ in range(6000):
        try:
            # Once it has been answered, a call that would have to wait is a failure.
            answer = "answered by " + call(b"", timeout=60, wait_for_ready=last is None).decode()
        except grpc.RpcError as error:
            answer = f"failed: {error}"
        if answer != last:
            print(answer, flush=True)
            last = answer
        time.sleep(0.01)


main(sys.argv[1])
