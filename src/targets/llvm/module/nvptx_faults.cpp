#include "targets/llvm/module/nvptx_faults.h"

#include <llvm-c/Core.h>

namespace tw::llvm {
namespace {

bool is_vector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

/// The back end converts a signed true to 1, not -1.
void widen_signed_truth(LLVMBuilderRef builder, LLVMValueRef conversion) {
  LLVMValueRef operand = LLVMGetOperand(conversion, 0);
  LLVMTypeRef type = LLVMTypeOf(operand);
  if (LLVMGetIntTypeWidth(is_vector(type) ? LLVMGetElementType(type) : type) != 1) return;
  LLVMTypeRef word = LLVMInt32TypeInContext(LLVMGetTypeContext(type));
  LLVMTypeRef wide = is_vector(type) ? LLVMVectorType(word, LLVMGetVectorSize(type)) : word;
  LLVMSetOperand(conversion, 0, LLVMBuildSExt(builder, operand, wide, ""));
}

/// The back end loads a vector of 16 bytes at once, whatever its alignment.
void load_bytes_as_words(LLVMBuilderRef builder, LLVMValueRef load) {
  LLVMTypeRef type = LLVMTypeOf(load);
  LLVMContextRef context = LLVMGetTypeContext(type);
  if (type != LLVMVectorType(LLVMInt8TypeInContext(context), 16) || LLVMGetAlignment(load) >= 16) return;
  LLVMValueRef words =
      LLVMBuildLoad2(builder, LLVMVectorType(LLVMInt32TypeInContext(context), 4), LLVMGetOperand(load, 0), "");
  LLVMSetAlignment(words, LLVMGetAlignment(load));
  LLVMSetVolatile(words, LLVMGetVolatile(load));
  LLVMReplaceAllUsesWith(load, LLVMBuildBitCast(builder, words, type, ""));
  LLVMInstructionEraseFromParent(load);
}

}  // namespace

void avoid_nvptx_faults(LLVMModuleRef module) {
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
  for (auto* function = LLVMGetFirstFunction(module); function != nullptr; function = LLVMGetNextFunction(function)) {
    for (auto* block = LLVMGetFirstBasicBlock(function); block != nullptr; block = LLVMGetNextBasicBlock(block)) {
      for (LLVMValueRef next = LLVMGetFirstInstruction(block); next != nullptr;) {
        LLVMValueRef instruction = next;
        next = LLVMGetNextInstruction(instruction);
        LLVMPositionBuilderBefore(builder, instruction);
        const LLVMOpcode opcode = LLVMGetInstructionOpcode(instruction);
        if (opcode == LLVMSIToFP) widen_signed_truth(builder, instruction);
        if (opcode == LLVMLoad) load_bytes_as_words(builder, instruction);
      }
    }
  }
  LLVMDisposeBuilder(builder);
}

}  // namespace tw::llvm
