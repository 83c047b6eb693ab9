#include "driver/tuning/child.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <utility>

#include "support/error.h"

namespace tw::driver {
namespace {

/// Repeats `step`, which moves some bytes, until all have moved.
template <class Byte, class Step>
bool transfer(Byte* data, size_t size, const Step& step) {
  while (size > 0) {
    const ssize_t moved = step(data, size);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    data += moved;
    size -= moved;
  }
  return true;
}

}  // namespace

bool send_message(int socket, std::string_view message) {
  const auto step = [&](const char* data, size_t size) { return send(socket, data, size, MSG_NOSIGNAL); };
  const uint64_t size = message.size();
  return transfer(reinterpret_cast<const char*>(&size), sizeof size, step) &&
         transfer(message.data(), message.size(), step);
}

std::optional<std::string> receive_message(int socket) {
  const auto step = [&](char* data, size_t size) { return recv(socket, data, size, 0); };
  uint64_t size = 0;
  if (!transfer(reinterpret_cast<char*>(&size), sizeof size, step)) return std::nullopt;
  std::string message(size, '\0');
  return transfer(message.data(), size, step) ? std::optional(std::move(message)) : std::nullopt;
}

Child::Child(std::vector<std::string> arguments) {
  const auto fail = [&](int error) {
    throw DeviceError(fmt::format("{} could not be started: {}", arguments[0], std::strerror(error)));
  };
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t index = 0; index < arguments.size(); ++index) pointers[index] = arguments[index].data();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail(errno);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  const int error = posix_spawn(&id_, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    fail(error);
  }
  socket_ = ends[0];
}

Child::~Child() {
  if (id_ != 0) end();
  close(socket_);
}

bool Child::await(double seconds, const std::function<void()>& poll) const {
  constexpr int kPollMilliseconds = 50;
  const auto start = std::chrono::steady_clock::now();
  pollfd watched{.fd = socket_, .events = POLLIN};
  while (std::chrono::steady_clock::now() - start < std::chrono::duration<double>(seconds)) {
    const bool is_ready = ::poll(&watched, 1, kPollMilliseconds) > 0;
    if (poll) poll();
    if (is_ready) return true;
  }
  return false;
}

std::string Child::end() {
  ensure(id_ != 0, "a child ends once");
  const pid_t id = std::exchange(id_, 0);
  kill(id, SIGKILL);
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status) ? fmt::format("signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
                             : fmt::format("status {}", WEXITSTATUS(status));
}

}  // namespace tw::driver
