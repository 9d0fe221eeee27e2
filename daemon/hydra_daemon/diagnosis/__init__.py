"""Why a life ended: exits, crash logs, and the advice that follows from them."""
