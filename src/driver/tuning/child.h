#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tw::driver {

/// Sends one message down a socket. False if the other end has gone.
bool send_message(int socket, std::string_view message);
/// Waits for one message. Nothing if the other end has gone.
std::optional<std::string> receive_message(int socket);

/// A program whose standard input is a socket to this process, and whose standard output is dropped.
class Child {
 public:
  /// `arguments` start with the program's path. Throws a `DeviceError` if it cannot be started.
  explicit Child(std::vector<std::string> arguments);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] int socket() const { return socket_; }
  /// Waits until it starts to answer or ends, calling `poll` several times a second. False if the time runs out first.
  [[nodiscard]] bool await(double seconds, const std::function<void()>& poll) const;
  /// Kills it if it still runs, and tells how it ended.
  std::string end();

 private:
  pid_t id_ = 0;
  int socket_ = -1;
};

}  // namespace tw::driver
