#pragma once

#include <functional>
#include <string_view>

namespace tilewright::jit {

enum class LogLevel { Debug, Info, Warning, Error, Off };

/// Messages below the level are dropped. It starts as TILEWRIGHT_LOG says ("debug" to "off"), or else as `Warning`.
void SetLogLevel(LogLevel level) noexcept;
LogLevel GetLogLevel() noexcept;

/// Takes the messages in place of the standard error stream, one at a time. An empty function restores the stream.
using LogSink = std::function<void(LogLevel, std::string_view)>;
void SetLogSink(LogSink sink);

void Log(LogLevel level, std::string_view message) noexcept;

}  // namespace tilewright::jit
