//===- Rendezvous.cpp - The first meeting of launched ranks ---------------===//
//
// Each rank sends a Hello to rank 0, which answers all at once when the last
// has come or the deadline has passed.
//
//===----------------------------------------------------------------------===//

#include "Rendezvous.h"

#include "Error.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utility>
#include <vector>

namespace pkb::runtime {
namespace {

constexpr uint32_t kMagic = 0x31424B50; // "PKB1"

struct Hello {
  uint32_t magic = 0;
  int32_t rank = 0;
  int32_t worldSize = 0;
};

struct Answer {
  uint32_t magic = 0;
  pkb_unique_id id = {};
  /// Empty on success.
  std::array<char, 512> error = {};
};

struct Address {
  const sockaddr *get() const {
    return reinterpret_cast<const sockaddr *>(&storage);
  }

  sockaddr_storage storage = {};
  socklen_t size = 0;
  std::string text;
};

/// A socket that never blocks past a deadline.
class Socket {
public:
  explicit Socket(int descriptor) : descriptor(descriptor) {}
  explicit Socket(const Address &address)
      : Socket(socket(address.storage.ss_family, SOCK_STREAM | kFlags, 0)) {
    if (descriptor < 0)
      fail("cannot make a socket: ", std::strerror(errno));
  }
  Socket(Socket &&other) noexcept
      : descriptor(std::exchange(other.descriptor, -1)) {}
  ~Socket() {
    if (descriptor >= 0)
      close(descriptor);
  }

  void listenAt(const Address &address) const {
    int on = 1;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(descriptor, address.get(), address.size) != 0 ||
        listen(descriptor, SOMAXCONN) != 0)
      fail("rank 0 cannot listen at ", address.text, ": ",
           std::strerror(errno));
  }

  Socket acceptNext() const {
    return Socket(accept4(descriptor, nullptr, nullptr, kFlags));
  }

  bool connectTo(const Address &address, Clock::time_point deadline) const {
    if (connect(descriptor, address.get(), address.size) == 0)
      return true;
    int error = 0;
    socklen_t size = sizeof(error);
    return errno == EINPROGRESS && waitFor(POLLOUT, deadline) &&
           getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
           error == 0;
  }

  /// An abstract Unix socket has no permissions, so both ends check the other.
  bool isTrusted(const Address &address) const {
    ucred peer = {};
    socklen_t size = sizeof(peer);
    return descriptor >= 0 && (address.storage.ss_family != AF_UNIX ||
                               (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED,
                                           &peer, &size) == 0 &&
                                peer.uid == geteuid()));
  }

  bool waitFor(short events, Clock::time_point deadline) const {
    pollfd request = {descriptor, events, 0};
    while (Clock::now() < deadline)
      if (poll(&request, 1, /*milliseconds=*/20) > 0)
        return true;
    return false;
  }

  /// A message fits the empty buffer of a socket. If it is lost all the same,
  /// the other end's deadline reports that.
  void write(const auto &message) const {
    send(descriptor, &message, sizeof(message), MSG_NOSIGNAL);
  }

  bool read(auto &message, Clock::time_point deadline) const {
    char *bytes = reinterpret_cast<char *>(&message);
    for (size_t done = 0; done < sizeof(message);) {
      if (!waitFor(POLLIN, deadline))
        return false;
      ssize_t count = recv(descriptor, bytes + done, sizeof(message) - done, 0);
      if (count <= 0)
        return false;
      done += count;
    }
    return message.magic == kMagic;
  }

private:
  static constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
  int descriptor;
};

} // namespace

static Address getLocalAddress(const Launcher &launcher) {
  Address address;
  address.text =
      concat("@pkb-", geteuid(), "-", std::hash<std::string>()(launcher.job));
  sockaddr_un local = {AF_UNIX, {}};
  size_t length = address.text.copy(local.sun_path, sizeof(local.sun_path));
  local.sun_path[0] = '\0';
  address.size = offsetof(sockaddr_un, sun_path) + length;
  std::memcpy(&address.storage, &local, sizeof(local));
  return address;
}

static Address getNetworkAddress(const Launcher &launcher) {
  if (launcher.masterAddress.empty() || launcher.masterPort == 0)
    fail("ranks on several hosts need MASTER_ADDR and MASTER_PORT");
  if (launcher.masterPort == 0xFFFF)
    fail("ranks meet at the port after MASTER_PORT, so it cannot be 65535");
  const char *host = launcher.masterAddress.c_str();
  std::string port = std::to_string(launcher.masterPort + 1);

  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo *found = nullptr;
  int error = getaddrinfo(host, port.c_str(), &hints, &found);
  if (error != 0) {
    // A host's own name often resolves to loopback on that host, so rank 0
    // listens on all its addresses unless it was given one.
    bool listenOnAll =
        launcher.rank == 0 && launcher.masterAddress != "localhost";
    hints.ai_family = AF_INET;
    hints.ai_flags = AI_PASSIVE;
    error =
        getaddrinfo(listenOnAll ? nullptr : host, port.c_str(), &hints, &found);
  }
  if (error != 0)
    fail("cannot resolve MASTER_ADDR '", host, "': ", gai_strerror(error));

  Address address;
  address.text = concat(host, ":", port);
  address.size = found->ai_addrlen;
  std::memcpy(&address.storage, found->ai_addr, address.size);
  freeaddrinfo(found);
  return address;
}

/// Collects the other ranks in `guests`, and returns why that failed, if so.
static std::string gather(const Address &address, int worldSize,
                          Seconds timeout, std::multimap<int, Socket> &guests) {
  Clock::time_point deadline = getDeadline(timeout);
  Socket listener(address);
  listener.listenAt(address);
  while (std::cmp_less(guests.size(), worldSize - 1) &&
         listener.waitFor(POLLIN, deadline)) {
    Socket guest = listener.acceptNext();
    Hello hello;
    if (!guest.isTrusted(address) ||
        !guest.read(hello, std::min(deadline, getDeadline(kGracePeriod))))
      continue;
    guests.emplace(hello.rank, std::move(guest));
    if (hello.worldSize != worldSize)
      return concat("rank ", hello.rank, " was launched in a world of ",
                    hello.worldSize, " ranks, but rank 0 in one of ",
                    worldSize);
    if (guests.count(hello.rank) > 1)
      return concat("two processes were launched as rank ", hello.rank);
  }

  std::vector<int> missing;
  for (int rank = 1; rank < worldSize; ++rank)
    if (!guests.contains(rank))
      missing.push_back(rank);
  if (missing.empty())
    return "";
  return describeTimeout(0, timeout, describeRanks(missing), " in set-up");
}

static Answer host(const Address &address, int worldSize, Seconds timeout,
                   const pkb_unique_id &id) {
  // The listener closes before any answer, so that a rank which goes straight
  // on to make another group does not reach this one's.
  std::multimap<int, Socket> guests;
  Answer answer = {kMagic, id};
  gather(address, worldSize, timeout, guests)
      .copy(answer.error.data(), answer.error.size() - 1);
  for (const auto &[rank, guest] : guests)
    guest.write(answer);
  return answer;
}

static Answer visit(const Address &address, const Launcher &launcher,
                    Seconds timeout) {
  Clock::time_point deadline = getDeadline(timeout);
  for (; Clock::now() < deadline;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    Socket socket(address);
    if (!socket.connectTo(address, deadline) || !socket.isTrusted(address))
      continue;
    socket.write(Hello{kMagic, launcher.rank, launcher.worldSize});
    // Rank 0 knows who is missing, so its deadline gets to pass first.
    Answer answer;
    if (!socket.read(answer, getDeadline(timeout + Seconds(1))))
      fail("rank ", launcher.rank, " lost rank 0 in set-up, at ", address.text);
    answer.error.back() = '\0';
    return answer;
  }
  fail(describeTimeout(launcher.rank, timeout, "rank 0 in set-up, at ",
                       address.text));
}

void rendezvous(const Launcher &launcher, Seconds timeout, pkb_unique_id &id) {
  Address address = launcher.isOneHost() ? getLocalAddress(launcher)
                                         : getNetworkAddress(launcher);
  Answer answer = launcher.rank == 0
                      ? host(address, launcher.worldSize, timeout, id)
                      : visit(address, launcher, timeout);
  if (answer.error.front() != '\0')
    fail(answer.error.data());
  id = answer.id;
}

} // namespace pkb::runtime
