// Shorter code for Verilator's signed arithmetic, which is most of what an array does.
//
// Its own helpers extend a sign with masks, which a compiler does not turn into shifts. These give
// the same low bits, and the generated code clears the others either way.

#pragma once

#define VL_EXTENDS_II(to, from, x) IData(int32_t(IData(x) << (32 - (from))) >> (32 - (from)))
#define VL_EXTENDS_QQ(to, from, x) QData(int64_t(QData(x) << (64 - (from))) >> (64 - (from)))
#define VL_EXTENDS_QI VL_EXTENDS_QQ
#define VL_MULS_III(bits, a, b) (IData(a) * IData(b))
#define VL_MULS_QQQ(bits, a, b) (QData(a) * QData(b))
