//! Binds listening sockets. `[::]` means every address of the host, in whichever IP versions it has.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// Connections that the kernel queues while the listener waits for a free descriptor.
const BACKLOG: i32 = 4096;

pub(super) fn create_listener(addr: SocketAddr) -> io::Result<TcpListener> {
    let socket = bind_socket(addr, |domain| Socket::new(domain, Type::STREAM, None))?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    TcpListener::from_std(socket.into())
}

fn bind_socket(addr: SocketAddr, create_socket: fn(Domain) -> io::Result<Socket>) -> io::Result<Socket> {
    let is_dual_stack = addr.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match create_socket(Domain::for_address(addr)) {
        // The kernel has no IPv6, or a sandbox forbids it.
        Err(_) if is_dual_stack => return bind_socket((Ipv4Addr::UNSPECIFIED, addr.port()).into(), create_socket),
        socket => socket?,
    };
    if is_dual_stack {
        // The default comes from the sysctl `net.ipv6.bindv6only`.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&addr.into())?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `socket(2)` on a kernel without IPv6.
    fn create_ipv4_socket(domain: Domain) -> io::Result<Socket> {
        if domain == Domain::IPV6 {
            return Err(rustix::io::Errno::AFNOSUPPORT.into());
        }
        Socket::new(domain, Type::STREAM, None)
    }

    #[test]
    fn ipv6_wildcard_falls_back_to_ipv4() {
        let socket = bind_socket("[::]:0".parse().unwrap(), create_ipv4_socket).unwrap();
        assert_eq!(socket.local_addr().unwrap().as_socket().unwrap().ip(), Ipv4Addr::UNSPECIFIED);
    }

    #[test]
    fn specific_ipv6_address_never_falls_back_to_a_wildcard() {
        assert!(bind_socket("[::1]:0".parse().unwrap(), create_ipv4_socket).is_err());
    }
}
