use super::*;
use crate::limiter::{Class, Limiter};

const GET: &str = "GET / HTTP/1.1\r\nhost: test\r\n\r\n";

async fn start(max_connections: usize) -> (SocketAddr, Shutdown) {
    let listener = Listener::bind("test", ([127, 0, 0, 1], 0).into(), None).unwrap();
    let (addr, shutdown) = (listener.addr(), Shutdown::new());
    let limiter = Limiter::new(Class::PassThrough, 1_000, &prometheus::Registry::new()).unwrap();
    // The permit of a request for `/busy` is never released.
    listener.max_connections(max_connections).serve(&shutdown, move |request: Request<Incoming>, peer: Arc<Peer>| {
        std::future::ready(match limiter.try_admit(&request, &peer) {
            Ok(permit) => {
                std::mem::forget((request.uri() == "/busy").then_some(permit));
                text(StatusCode::OK, "hello")
            }
            Err(refusal) => *refusal,
        })
    });
    (addr, shutdown)
}

async fn ask(stream: &mut TcpStream, request: &str) -> String {
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = vec![0; 4096];
    let length = stream.read(&mut reply).await.unwrap();
    String::from_utf8_lossy(&reply[..length]).into_owned()
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so_and_closed() {
    let (addr, _shutdown) = start(1).await;
    let mut first = TcpStream::connect(addr).await.unwrap();
    assert!(ask(&mut first, "GET /busy HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 200"));

    let mut second = TcpStream::connect(addr).await.unwrap();
    let reply = ask(&mut second, GET).await;
    assert!(reply.starts_with("HTTP/1.1 429") && reply.contains("limit of 1 connections"), "{reply}");
    assert_eq!(second.read(&mut [0]).await.unwrap(), 0);
    assert!(ask(&mut first, GET).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn new_connection_replaces_the_longest_idle_one() {
    // The listener keeps four connections open: three and a spare.
    let (addr, _shutdown) = start(3).await;
    let mut streams = Vec::new();
    for request in ["GET /busy HTTP/1.1\r\n\r\n", GET, GET, GET, GET] {
        let mut stream = TcpStream::connect(addr).await.unwrap();
        assert!(ask(&mut stream, request).await.starts_with("HTTP/1.1 200"));
        streams.push(stream);
    }
    assert_eq!(streams.remove(1).read(&mut [0]).await.unwrap(), 0);
    for stream in &mut streams {
        assert!(ask(stream, GET).await.starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test]
async fn many_headers_pass_and_too_many_are_refused() {
    let (addr, _shutdown) = start(10).await;
    for (groups, code) in [(500, "200"), (MAX_HEADERS + 1, "431")] {
        let request = format!("GET / HTTP/1.1\r\n{}\r\n", "impersonate-group: a\r\n".repeat(groups));
        let reply = ask(&mut TcpStream::connect(addr).await.unwrap(), &request).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {code}")), "{reply}");
    }
}

#[tokio::test]
async fn a_connection_accepted_before_shutdown_gets_its_answer() {
    let (addr, shutdown) = start(10).await;
    let mut late = TcpStream::connect(addr).await.unwrap();
    // Connections are accepted in order, so an answer on the second shows that the first is in.
    let mut idle = TcpStream::connect(addr).await.unwrap();
    ask(&mut idle, GET).await;

    tokio::join!(shutdown.finish(), async {
        assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
        assert!(ask(&mut late, GET).await.starts_with("HTTP/1.1 200"));
    });
    assert!(TcpStream::connect(addr).await.is_err());
}

/// Sends `cancelled` HTTP/2 requests that are given up at once, and one more, all in one write. True if it is answered.
async fn outlives(cancelled: u32) -> bool {
    let (headers, reset, settings) = (1, 3, 4);
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
    };
    let get = |stream| frame(headers, 0b101, stream, b"\x82\x86\x84\x01\x04test");
    let mut sent = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(settings, 0, 0, &[])].concat();
    let last = 2 * cancelled + 1;
    sent.extend((1..last).step_by(2).flat_map(|stream| [get(stream), frame(reset, 0, stream, &[0, 0, 0, 8])].concat()));
    sent.extend(get(last));

    let (addr, _shutdown) = start(1).await;
    let mut stream = TcpStream::connect(addr).await.unwrap();
    stream.write_all(&sent).await.unwrap();
    let mut head = [0; 9];
    while stream.read_exact(&mut head).await.is_ok() {
        if head[3] == headers && head[5..] == last.to_be_bytes() {
            return true;
        }
        stream.read_exact(&mut vec![0; head[2].into()]).await.unwrap();
    }
    false
}

#[tokio::test]
async fn a_client_may_cancel_as_many_requests_together_as_it_may_have_open() {
    assert!(outlives(MAX_STREAMS).await);
    assert!(!outlives(MAX_STREAMS + 1).await);
}
