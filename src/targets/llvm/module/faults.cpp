#include "targets/llvm/module/faults.h"

#include <llvm-c/Core.h>
#include <llvm-c/Target.h>

namespace tw::llvm {
namespace {

bool is_vector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

/// NVPTX converts a signed true to 1, not -1.
void widen_signed_truth(LLVMBuilderRef builder, LLVMValueRef conversion) {
  LLVMValueRef operand = LLVMGetOperand(conversion, 0);
  LLVMTypeRef type = LLVMTypeOf(operand);
  if (LLVMGetIntTypeWidth(is_vector(type) ? LLVMGetElementType(type) : type) != 1) return;
  LLVMTypeRef word = LLVMInt32TypeInContext(LLVMGetTypeContext(type));
  LLVMTypeRef wide = is_vector(type) ? LLVMVectorType(word, LLVMGetVectorSize(type)) : word;
  LLVMSetOperand(conversion, 0, LLVMBuildSExt(builder, operand, wide, ""));
}

/// NVPTX loads a vector of 16 bytes at once, whatever its alignment.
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

unsigned intrinsic(std::string_view name) { return LLVMLookupIntrinsicID(name.data(), name.size()); }

/// With AVX but not AVX-512, a load ignores a mask that only the back end finds to be constant, as that of one half of
/// a long vector may be. It cannot see through a fence, which takes no instruction.
void hide_mask(LLVMBuilderRef builder, LLVMModuleRef module, LLVMValueRef load) {
  const auto is_mask = [](LLVMValueRef operand) { return is_vector(LLVMTypeOf(operand)); };
  unsigned position = 0;
  while (!is_mask(LLVMGetOperand(load, position))) ++position;
  LLVMValueRef mask = LLVMGetOperand(load, position);
  LLVMTypeRef type = LLVMTypeOf(load);
  const auto bits =
      static_cast<unsigned>(LLVMSizeOfTypeInBits(LLVMGetModuleDataLayout(module), LLVMGetElementType(type)));
  // Narrower elements are loaded one by one.
  if (LLVMIsConstant(mask) != 0 || bits < 32) return;

  LLVMContextRef context = LLVMGetModuleContext(module);
  const unsigned lanes = LLVMGetVectorSize(type);
  LLVMTypeRef integers = LLVMVectorType(LLVMIntTypeInContext(context, bits), lanes);
  LLVMTypeRef floats =
      LLVMVectorType(bits == 32 ? LLVMFloatTypeInContext(context) : LLVMDoubleTypeInContext(context), lanes);
  LLVMValueRef fence = LLVMGetIntrinsicDeclaration(module, intrinsic("llvm.arithmetic.fence"), &floats, 1);
  LLVMValueRef signs = LLVMBuildBitCast(builder, LLVMBuildSExt(builder, mask, integers, ""), floats, "");
  signs = LLVMBuildCall2(builder, LLVMGlobalGetValueType(fence), fence, &signs, 1, "");
  signs = LLVMBuildBitCast(builder, signs, integers, "");
  LLVMSetOperand(load, position, LLVMBuildICmp(builder, LLVMIntSLT, signs, LLVMConstNull(integers), ""));
}

bool is_masked_load(LLVMValueRef instruction) {
  return LLVMIsAIntrinsicInst(instruction) != nullptr &&
         LLVMGetIntrinsicID(LLVMGetCalledValue(instruction)) == intrinsic("llvm.masked.load");
}

}  // namespace

void avoid_faults(LLVMModuleRef module, const Machine& machine) {
  const bool is_nvptx = machine.is_nvptx();
  const bool masks_by_vectors = machine.has("avx") && !machine.has("avx512f");
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
  for (auto* function = LLVMGetFirstFunction(module); function != nullptr; function = LLVMGetNextFunction(function)) {
    for (auto* block = LLVMGetFirstBasicBlock(function); block != nullptr; block = LLVMGetNextBasicBlock(block)) {
      for (LLVMValueRef next = LLVMGetFirstInstruction(block); next != nullptr;) {
        LLVMValueRef instruction = next;
        next = LLVMGetNextInstruction(instruction);
        LLVMPositionBuilderBefore(builder, instruction);
        const LLVMOpcode opcode = LLVMGetInstructionOpcode(instruction);
        if (is_nvptx && opcode == LLVMSIToFP) widen_signed_truth(builder, instruction);
        if (is_nvptx && opcode == LLVMLoad) load_bytes_as_words(builder, instruction);
        if (masks_by_vectors && is_masked_load(instruction)) hide_mask(builder, module, instruction);
      }
    }
  }
  LLVMDisposeBuilder(builder);
}

}  // namespace tw::llvm
