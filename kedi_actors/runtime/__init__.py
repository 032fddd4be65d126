"""The application's side: the runtime, its scopes and their handles, and the runs behind those.

Each coroutine here may be awaited from Trio or asyncio. It carries its work home through `Host`.
"""
