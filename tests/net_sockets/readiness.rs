//! No edge is lost: neither behind a short read, nor between several waiters.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use socket2::{MsgHdr, SockRef};
use sward::net::{TcpStream, UnixStream};

use crate::common::{Flag, compute, cooperative, isolated, os_thread_id, watchdog};
use crate::{PAUSE, everywhere, flood, full_listener, listener, meanwhile, runtime, tcp_pair};

fn read_some(mut stream: impl Read) -> Vec<u8> {
    let mut buf = [0; 64];
    let length = stream.read(&mut buf).unwrap();
    buf[..length].to_vec()
}

/// A pair whose second stream has waited once, so that the netpoller watches it.
fn watched_pair() -> (TcpStream, TcpStream) {
    let (a, b) = tcp_pair();
    assert_eq!(meanwhile(|| (&a).write_all(b"!").unwrap(), || read_some(&b)), b"!");
    (a, b)
}

/// Lets the netpoller use up the events so far, so that no later one can hide a fault.
fn settle() {
    sward::sleep(PAUSE);
}

#[test]
fn an_end_of_file_behind_a_short_read_is_seen() {
    everywhere(|| {
        let (mut a, b) = watched_pair();
        a.write_all(b"last").unwrap();
        a.shutdown(Shutdown::Write).unwrap();
        settle();
        assert_eq!(read_some(&b), b"last");
        assert_eq!(read_some(&b), b"");
        assert_eq!(read_some(&b), b"");
    });
}

#[test]
fn a_reset_behind_a_short_read_is_seen() {
    everywhere(|| {
        let (mut a, mut b) = watched_pair();
        a.write_all(b"last").unwrap();
        SockRef::from(&a).set_linger(Some(Duration::ZERO)).unwrap();
        drop(a);
        settle();
        assert_eq!(read_some(&b), b"last");
        assert_eq!(b.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn data_behind_an_urgent_mark_is_seen() {
    for take_urgent_byte in [false, true] {
        everywhere(move || {
            let (mut a, b) = watched_pair();
            a.write_all(b"before").unwrap();
            SockRef::from(&a).send_out_of_band(b"!").unwrap();
            a.write_all(b"after").unwrap();
            let mut byte = [std::mem::MaybeUninit::uninit()];
            while take_urgent_byte && SockRef::from(&b).recv_out_of_band(&mut byte).is_err() {}
            settle();
            assert_eq!(read_some(&b), b"before");
            assert_eq!(read_some(&b), b"after");
        });
    }
}

/// At the mark, a read that finds a signal pending says that it would block, and no event follows.
#[test]
fn signals_hide_no_data_behind_an_urgent_mark() {
    isolated(|| {
        let handled = Arc::new(AtomicBool::new(true));
        signal_hook::flag::register(libc::SIGUSR1, handled.clone()).unwrap();
        let (reader, done) = (AtomicI64::new(0), Flag::default());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.is_raised() {
                    // One at a time, or the reader might never leave its handler.
                    let thread = reader.load(Relaxed);
                    if thread != 0 && handled.swap(false, Relaxed) {
                        compute(fastrand::u64(..2_000));
                        // SAFETY: the call takes no pointers, and reaches only our own threads.
                        unsafe {
                            libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, libc::SIGUSR1)
                        };
                    }
                }
            });
            cooperative(1).run(|| {
                let pairs: Vec<_> = (0..100).map(|_| tcp_pair()).collect();
                pairs.iter().for_each(|(a, _)| a.set_nodelay(true).unwrap());
                for _ in 0..10 {
                    for (a, b) in &pairs {
                        // A wait puts it in the netpoller.
                        b.set_read_timeout(Some(Duration::from_nanos(1))).unwrap();
                        assert_eq!((&*b).read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
                        b.set_read_timeout(None).unwrap();
                        SockRef::from(a).send_out_of_band(b"!").unwrap();
                        (&*a).write_all(b"after").unwrap();
                    }
                    settle();
                    reader.store(os_thread_id(), Relaxed);
                    pairs.iter().for_each(|(_, b)| assert_eq!(read_some(b), b"after"));
                    reader.store(0, Relaxed);
                }
            });
            done.raise();
        });
    });
}

#[test]
fn data_behind_a_passed_descriptor_is_seen() {
    everywhere(|| {
        let (mut a, b) = UnixStream::pair().unwrap();
        assert_eq!(meanwhile(|| (&a).write_all(b"!").unwrap(), || read_some(&b)), b"!");
        // A `cmsghdr`, then one descriptor.
        let mut control = (size_of::<libc::cmsghdr>() + 4).to_ne_bytes().to_vec();
        for word in [libc::SOL_SOCKET, libc::SCM_RIGHTS, libc::STDERR_FILENO] {
            control.extend(word.to_ne_bytes());
        }
        let before = [IoSlice::new(b"before")];
        let message = MsgHdr::new().with_buffers(&before).with_control(&control);
        SockRef::from(&a).sendmsg(&message, 0).unwrap();
        a.write_all(b"after").unwrap();
        settle();
        assert_eq!(read_some(&b), b"before");
        assert_eq!(read_some(&b), b"after");
    });
}

#[test]
fn a_hasty_read_after_a_short_one_finds_what_has_come() {
    everywhere(|| {
        let (mut a, b) = watched_pair();
        b.set_read_timeout(Some(Duration::from_nanos(1))).unwrap();
        for nonblocking in [false, true] {
            b.set_nonblocking(nonblocking).unwrap();
            a.write_all(b"new").unwrap();
            while b.peek(&mut [0]).is_err() {}
            assert_eq!(read_some(&b), b"new");
        }
    });
}

#[test]
fn clones_outlive_each_other() {
    everywhere(|| {
        let (a, mut b) = watched_pair();
        // Each clone is likely to get the number that the last but one left in the poller.
        for _ in 0..4 {
            b = b.try_clone().unwrap();
            assert_eq!(meanwhile(|| (&a).write_all(b"x").unwrap(), || read_some(&b)), b"x");
        }
    });
}

#[test]
fn several_tasks_wait_on_one_socket() {
    const TASKS: usize = 20;
    watchdog(|| {
        runtime(2).run(|| {
            let (listener, (a, b)) = (listener(), tcp_pair());
            sward::scope(|scope| {
                let waiter = || (listener.accept().unwrap().0, read_byte(&b));
                let waiters: Vec<_> = (0..TASKS).map(|_| scope.spawn(waiter)).collect();
                settle();
                let dial = |_| TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                let _clients: Vec<_> = (0..TASKS).map(dial).collect();
                settle();
                let sent: Vec<u8> = (0..TASKS as u8).collect();
                (&a).write_all(&sent).unwrap();
                let mut got: Vec<u8> = waiters.into_iter().map(|w| w.join().unwrap().1).collect();
                got.sort();
                assert_eq!(got, sent);
            });
        })
    });
}

fn read_byte(mut stream: &TcpStream) -> u8 {
    let mut byte = [0];
    stream.read_exact(&mut byte).unwrap();
    byte[0]
}

#[test]
fn bulk_data_crosses_intact_in_both_directions() {
    watchdog(|| {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut data = vec![0; 8 << 20];
        rng.fill(&mut data);
        let (a, b) = tcp_pair();
        let mut echoed = Vec::new();
        runtime(2).run(|| {
            sward::scope(|scope| {
                scope.spawn(move || std::io::copy(&mut &b, &mut &b).unwrap());
                scope.spawn(|| (&a).read_to_end(&mut echoed).unwrap());
                let mut rest = &data[..];
                while !rest.is_empty() {
                    let most = 1 << rng.u32(0..20);
                    let length = rng.usize(1..=rest.len().min(most));
                    rest = &rest[(&a).write(&rest[..length]).unwrap()..];
                }
                a.shutdown(Shutdown::Write).unwrap();
            })
        });
        assert!(echoed == data);
    });
}

#[test]
fn a_reused_descriptor_hears_nothing_of_the_old_socket() {
    isolated(|| {
        runtime(1).run(|| {
            let (a, b) = watched_pair();
            let number = b.as_raw_fd();
            // The clone keeps the old socket in the poller, under the old number.
            let _clone = b.try_clone().unwrap();
            drop(b);
            let (new, _peer) = std::io::pipe().unwrap();
            assert_eq!(new.as_raw_fd(), number);
            let new = sward::io::Polled::new(new).unwrap();
            new.set_read_timeout(Some(10 * PAUSE)).unwrap();
            let mut tries = 0;
            let read = meanwhile(
                || (&a).write_all(b"old").unwrap(),
                || {
                    new.read_with(|mut pipe| {
                        tries += 1;
                        pipe.read(&mut [0])
                    })
                },
            );
            assert_eq!(read.unwrap_err().kind(), ErrorKind::WouldBlock);
            assert_eq!(tries, 2, "once before the wait, and once at its deadline");
        })
    });
}

#[test]
fn connect_outlasts_spurious_wakes() {
    extern "C" fn ignore(_: libc::c_int) {}

    isolated(|| {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
        // SAFETY: takes no arguments.
        let this_thread = unsafe { libc::pthread_self() };
        let (listener, _filler) = full_listener();
        let address = listener.local_addr().unwrap();
        let dial = move || TcpStream::connect(address).unwrap().peer_addr().unwrap();
        let task = sward::spawn(dial);
        let disturb = || {
            for _ in 0..5 {
                // SAFETY: the thread outlives `meanwhile`.
                unsafe { libc::pthread_kill(this_thread, libc::SIGUSR1) };
                task.task().unpark();
                std::thread::sleep(PAUSE);
            }
            assert!(!task.is_finished());
            // Both get in when they next repeat their SYN.
            SockRef::from(&listener).listen(8).unwrap();
        };
        assert_eq!(meanwhile(disturb, dial), address);
        assert_eq!(task.join().unwrap(), address);
    });
}

#[test]
fn no_write_raises_sigpipe() {
    isolated(|| {
        // SAFETY: restores the default action, which Rust's start-up code replaced.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (tcp, unix) = (tcp_pair().0, UnixStream::pair().unwrap().0);
        for mut stream in [Box::new(tcp) as Box<dyn Write>, Box::new(unix)] {
            flood(&mut stream);
            assert_eq!(stream.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
            let error = stream.write_vectored(&[IoSlice::new(b"x")]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BrokenPipe);
        }
    });
}
